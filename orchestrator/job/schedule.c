#include "orchestrator/job/schedule.h"

#include <math.h>

#include "base/elementary.h"

static bool decays_over_time(RateKind kind) { return kind != RATE_CONSTANT && kind != RATE_PLATEAU; }

bool schedule_depends_on_length(const Job *job) {
    return decays_over_time(job->optimizer.schedule.kind) && !job->optimizer.schedule.steps;
}

// `progress` runs from 0 toward 1.
static double decayed(RateKind kind, double rate, double least, double progress) {
    if (kind == RATE_EXPONENTIAL) return rate > 0 ? rate * elementary_real_power(least / rate, progress) : 0;
    double left = kind == RATE_COSINE ? (1 + elementary_cos(M_PI * progress)) / 2 : 1 - progress;
    return least + (rate - least) * left;
}

double schedule_rate(const Job *job, const UpdateRule *rule, SchedulePoint point) {
    RateKind kind = job->optimizer.schedule.kind;
    int64_t warmup = job->optimizer.schedule.warmup;
    double rate = rule->lr, base = job->optimizer.base.lr;
    double least = base > 0 ? job->optimizer.schedule.min_lr * (rate / base) : 0;
    if (kind == RATE_PLATEAU)
        rate = fmax(least, rate * elementary_power(job->optimizer.schedule.factor, point.reductions));
    if (point.step <= warmup) return rate * (double)point.step / (double)warmup;
    if (!decays_over_time(kind)) return rate;

    int64_t last = job->optimizer.schedule.steps ? job->optimizer.schedule.steps : point.steps;
    if (point.step > last) return least;
    int64_t before_decay = kind == RATE_WSD ? last - job->optimizer.schedule.decay : warmup;
    if (point.step <= before_decay) return rate;
    return decayed(kind, rate, least, (double)(point.step - 1 - before_decay) / (double)(last - before_decay));
}
