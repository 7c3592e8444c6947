// "Update" and "UpdateRows". The letters are those of runtime/kernels/optimizer.h.
#include "runtime/kernels/optimizer.h"

FUNCTION float direction_of(const UpdateArguments *a, UpdateSettings settings, float g, float *m, float *v) {
    switch (a->kind) {
    case OPTIMIZER_SGD: *m = fmaf(*m, a->momentum, g); return a->nesterov ? fmaf(*m, a->momentum, g) : *m;
    case OPTIMIZER_ADAGRAD: *m = fmaf(g, g, *m); return g / (sqrtf(*m) + a->eps);
    case OPTIMIZER_RMSPROP: *m = fmaf(g * g, a->one_less_beta2, *m * a->beta2); return g / (sqrtf(*m) + a->eps);
    case OPTIMIZER_MUON: *m = fmaf(g - *m, a->one_less_beta1, *m); return fmaf(*m - g, a->beta1, g);
    default:
        *m = fmaf(g - *m, a->one_less_beta1, *m);
        *v = fmaf(g * g, a->one_less_beta2, *v * a->beta2);
        return *m * (1 / settings.first_correction) / fmaf(sqrtf(*v), 1 / sqrtf(settings.second_correction), a->eps);
    }
}

// Returns the direction.
FUNCTION float update_element(const UpdateArguments *a, UpdateSettings settings, float gradient, float *w, float *m,
                              float *v) {
    bool decays_direction = a->kind == OPTIMIZER_ADAMW || a->kind == OPTIMIZER_LAMB,
         is_muon = a->kind == OPTIMIZER_MUON;
    float g = gradient * (settings.clip * a->gradient_scale);
    if (!decays_direction && !is_muon) g = fmaf(*w, a->weight_decay, g);
    float direction = direction_of(a, settings, g, m, v);
    if (decays_direction) direction = fmaf(*w, a->weight_decay, direction);
    if (a->kind != OPTIMIZER_LAMB) *w = fmaf(is_muon ? *w * a->weight_decay : direction, -settings.rate, *w);
    return direction;
}

FUNCTION void update(const UpdateArguments a, LOCAL float *shared, GLOBAL const UpdateSettings *settings,
                     GLOBAL float *gradient, GLOBAL float *weight, GLOBAL float *first_state,
                     GLOBAL float *second_state) {
    long first = 4 * thread_number(), left = a.count - first;
    long first_left = a.has_first_state ? left : 0, second_left = a.has_second_state ? left : 0;
    Four g = load_four(gradient + first, 1, left), w = load_four(weight + first, 1, left);
    Four m = load_four(first_state + first, 1, first_left), v = load_four(second_state + first, 1, second_left);
    UNROLL for (int i = 0; i < 4; i++) g.at[i] = update_element(&a, *settings, g.at[i], &w.at[i], &m.at[i], &v.at[i]);
    if (a.kind == OPTIMIZER_LAMB || a.kind == OPTIMIZER_MUON) store_four(gradient + first, 1, left, g);
    store_four(weight + first, 1, left, w);
    store_four(first_state + first, 1, first_left, m);
    store_four(second_state + first, 1, second_left, v);
}

FUNCTION void update_rows(const UpdateArguments a, LOCAL float *shared, GLOBAL const UpdateSettings *settings,
                          GLOBAL const float *sums, GLOBAL const long *rows, GLOBAL float *weight,
                          GLOBAL float *state) {
    long listed = thread_number(), column = take_digit(&listed, a.width);
    if (thread_number() >= a.count || rows[listed] < 0) return;
    long at = rows[listed] * a.width.value + column;
    float w = weight[at], m = a.has_first_state ? state[at] : 0, v = 0;
    update_element(&a, *settings, sums[thread_number()], &w, &m, &v);
    weight[at] = w;
    if (a.has_first_state) state[at] = m;
}
