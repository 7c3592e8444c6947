// The memory plan, recomputation and outlining, none of which may change a bit.
#include <string.h>

#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "tests/support/random_graphs.h"
#include "tests/support/rig.h"

TestSuite(memory, .timeout = 120);

typedef struct Life {
    const Node *first, *last;
    const Tensor *buffer;
    Address address;
} Life;

static bool collide(Life a, Life b) {
    Address x = a.address, y = b.address;
    return a.first->position <= b.last->position && b.first->position <= a.last->position && x.slot == y.slot &&
           x.offset < y.offset + view_bytes(&b.buffer->view) && y.offset < x.offset + view_bytes(&a.buffer->view);
}

// A buffer that takes a shortcut needs a place in the plan too, for when it cannot.
static Address planned_address(const Stage *stage, const Tensor *buffer) {
    for (int i = 0; i < stage->shortcuts.count; i++)
        if (stage->shortcuts.items[i].slot == buffer->address.slot) return stage->shortcuts.items[i].fallback;
    return buffer->address;
}

static Life *lives_of(const Stage *stage) {
    Graph *graph = stage->graph;
    Life *lives = ARENA_NEW(test_arena(), Life, graph->tensors.count);
    graph_number_nodes(graph);
    FOR_NODES (node, graph) {
        for (int i = 0; i < node_operand_count(node); i++) {
            const Tensor *buffer = tensor_storage(node_operand(node, i), NULL);
            if (buffer->producer && !buffer->external)
                lives[buffer->id] = (Life){buffer->producer, node, buffer, planned_address(stage, buffer)};
        }
    }
    return lives;
}

static bool plan_is_sound(const Stage *stage) {
    const Life *lives = lives_of(stage);
    for (const Life *life = lives; life < lives + stage->graph->tensors.count; life++) {
        if (!life->buffer) continue;
        Address address = life->address;
        int64_t end = address.slot == SLOT_FRAME ? stage->frame_bytes : stage->scratch_bytes;
        if (address.offset % CACHE_LINE || address.offset + view_bytes(&life->buffer->view) > end) return false;
        // Other micro-batches use the scratch and the gradients between two phases of this one.
        bool spans_phases = life->first->origin.phase != life->last->origin.phase;
        if (spans_phases && life->buffer->address.slot != SLOT_FRAME) return false;
        for (const Life *other = lives; other < life; other++)
            if (other->buffer && collide(*life, *other)) return false;
    }
    return true;
}

// How often the random graphs took each kind of shortcut.
static int gradients_written_in_place, products_that_accumulate;

static void count_shortcuts(const Stage *stage) {
    gradients_written_in_place += stage->shortcuts.count;
    FOR_NODES (node, stage->graph) {
        products_that_accumulate += node->op == &op_matmul_accumulate;
    }
}

static const char *checked_values(const char *text, RigSetup setup) {
    Rig rig;
    rig_run(&rig, text, setup);
    for (int i = 0; i < rig.setup.stages; i++) {
        cr_expect(plan_is_sound(&rig.stages[i]), "%s", text);
        count_shortcuts(&rig.stages[i]);
    }
    const char *first = rig_training_values(&rig);
    rig_run_again(&rig);
    const char *values = arena_format(test_arena(), "%s %s", first, rig_training_values(&rig));
    rig_close(&rig);
    return values;
}

Test(memory, live_buffers_never_overlap_and_no_option_or_cut_changes_a_bit_on_random_graphs) {
    for (int round = 0; round < 60; round++) {
        const char *text = random_model("(float[8,8] t0) => (y)", "", "y = ReduceSum(all)"),
                   *plain = checked_values(text, (RigSetup){MODE_TRAIN});
        cr_assert(!strstr(plain, "nan"), "%s", text);
        for (int variant = 0; variant < 3; variant++) {
            StageOptions options = {.several_in_flight = test_below(2),
                                    .defer_weight_gradients = test_below(2),
                                    .recompute = test_below(2),
                                    .in_place = variant != 1,
                                    .outline = test_below(2),
                                    .shortcuts = test_below(2),
                                    .rematerialise_from = test_below(2)};
            const char *anchor = arena_format(test_arena(), "%st%d", variant == 1 ? "grad:" : "", (int)test_below(20));
            cr_expect(!strcmp(checked_values(text, (RigSetup){MODE_TRAIN, {anchor}, options, variant + 1}), plain),
                      "variant %d with the anchor %s changes\n%s", variant, anchor, text);
        }
    }
    cr_expect(gradients_written_in_place && products_that_accumulate);
}

// Blocks with weights of their own, on [32,32] tensors.
static const char *tower(int depth, const char *block) {
    Text text = {0};
    text_add(&text, "g (float[32,32] t0) => (y) <bool on = {1}");
    for (int i = 1; i <= depth; i++) text_add(&text, ", float[32,32] w%d", i);
    text_add(&text, "> {");
    for (int i = 1; i <= depth; i++) add_block(&text, block, i, i - 1, i - 1);
    text_add(&text, "y = ReduceMax(t%d) }", depth);
    return kept_text(&text);
}

enum { TOWER_TENSOR_BYTES = 32 * 32 * sizeof(float) };
static const char layer[] = "$p = MatMul($a, $w) $q = Softmax($p) $y = Add($q, $a)";

// Runs both, which must agree.
static void run_both(Rig rigs[2], const char *text, StageOptions without, StageOptions with) {
    rig_run(&rigs[0], text, (RigSetup){.options = without});
    rig_run(&rigs[1], text, (RigSetup){.options = with});
    cr_expect(!strcmp(rig_training_values(&rigs[0]), rig_training_values(&rigs[1])));
}

static void close_both(Rig rigs[2]) {
    rig_close(&rigs[0]);
    rig_close(&rigs[1]);
}

Test(memory, a_chain_needs_two_buffers_or_one_in_place) {
    for (int in_place = 0; in_place < 2; in_place++) {
        Rig rig;
        assert_ok(
            rig_compile(&rig, tower(10, "$y = Softmax($a)"), (RigSetup){MODE_PREDICT, .options.in_place = in_place}));
        cr_expect_eq(rig.stages->frame_bytes / TOWER_TENSOR_BYTES, in_place ? 1 : 2);
        rig_close(&rig);
    }
}

Test(memory, recomputation_halves_the_frame_of_a_deep_model) {
    for (int several = 0; several < 2; several++) {
        Rig rigs[2];
        run_both(rigs, tower(36, layer), (StageOptions){.several_in_flight = several},
                 (StageOptions){.several_in_flight = several, .recompute = true});
        const Stage *kept = rigs[0].stages, *redone = rigs[1].stages;
        cr_expect_lt(redone->frame_bytes, kept->frame_bytes / 2);
        cr_expect_gt(redone->flops[PHASE_BACKWARD], kept->flops[PHASE_BACKWARD]);
        cr_expect_leq(redone->flops[PHASE_BACKWARD], kept->flops[PHASE_BACKWARD] + kept->flops[PHASE_FORWARD]);
        close_both(rigs);
    }
}

Test(memory, what_follows_cheaply_from_a_kept_tensor_is_not_kept) {
    enum { DEPTH = 10, ELEMENTS = TOWER_TENSOR_BYTES / sizeof(float) };
    static const struct {
        const char *block;
        int rematerialise_from, saved; // tensors of a block
    } rows[] = {
        {"$p = MatMul($a, $w) $q = Sigmoid($p) $y = Mul($p, $q)", ELEMENTS, 1},
        {"$p = MatMul($a, $w) $q = Sigmoid($p) $y = Mul($p, $q)", ELEMENTS + 1, 0},
        {"$p = MatMul($a, $w) $q = Sin($p) $y = Mul($p, $q)", 1, 0},     // too slow to repeat
        {"$p = MatMul($a, $w) $q = Sigmoid($p) $y = Add($a, $q)", 1, 0}, // $p would have to be kept instead
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Rig rigs[2];
        run_both(rigs, tower(DEPTH, rows[i].block), (StageOptions){0},
                 (StageOptions){.rematerialise_from = rows[i].rematerialise_from});
        int64_t saved = rigs[0].stages->frame_bytes - rigs[1].stages->frame_bytes;
        cr_expect_eq((saved + TOWER_TENSOR_BYTES / 2) / TOWER_TENSOR_BYTES, DEPTH * rows[i].saved,
                     "row %d saves %ld bytes", i, (long)saved);
        close_both(rigs);
    }
}

// The lengths of the routines that the program calls, with a letter for each routine.
static const char *sites_of(const Stage *stage, Phase phase) {
    const Executable *executable = &stage->executable;
    Text text = {0};
    for (int i = 0; i < stage->programs[phase].instructions.count; i++)
        for (int j = 0; j < executable->routines.count; j++)
            if (stage->programs[phase].instructions.items[i].routine == executable->routines.items[j])
                text_add(&text, "%s%c%d", text.length ? " " : "", 'a' + j,
                         executable->routines.items[j]->instructions.count);
    return kept_text(&text);
}

Test(memory, four_equal_blocks_become_one_routine_with_four_sites) {
    Rig rigs[2];
    run_both(rigs, tower(4, layer), (StageOptions){.in_place = true},
             (StageOptions){.in_place = true, .outline = true});
    cr_expect_eq(rigs[0].stages->executable.routines.count, 0);
    cr_expect_str_eq(sites_of(rigs[1].stages, PHASE_FORWARD), "a3 a3 a3 a3");
    cr_expect_str_not_empty(sites_of(rigs[1].stages, PHASE_BACKWARD));
    close_both(rigs);
}

Test(memory, outlined_blocks_draw_their_own_random_numbers) {
    Rig rigs[2];
    run_both(rigs, tower(4, "$p = MatMul($a, $w) $q = Softmax($p) $y = Dropout($q, , on)"), (StageOptions){0},
             (StageOptions){.outline = true});
    cr_expect_str_eq(sites_of(rigs[1].stages, PHASE_FORWARD), "a4 a4 a4 a4");
    close_both(rigs);
}

Test(memory, blocks_with_equal_kernels_and_other_wiring_do_not_share_a_routine) {
    Text text = {0};
    text_add(&text, "g (float[8,8] t0) => (y) <float[8,8] w1, float[8,8] w2, float[8,8] w3, float[8,8] w4> {");
    for (int i = 1; i <= 4; i++)
        add_block(&text, i == 3 ? "$p = MatMul($a, $w) $q = Softmax($p) $y = Add($q, $w)" : layer, i, i - 1, i - 1);
    text_add(&text, "y = ReduceMax(t4) }");
    Rig rigs[2];
    run_both(rigs, kept_text(&text), (StageOptions){0}, (StageOptions){.outline = true});
    cr_expect_str_eq(sites_of(rigs[1].stages, PHASE_FORWARD), "a3 a3 a3");
    close_both(rigs);
}

Test(memory, kernels_to_prepare_do_not_grow_with_depth) {
    Rig rigs[2];
    for (int i = 0; i < 2; i++)
        assert_ok(rig_compile(&rigs[i], tower(i ? 48 : 4, layer), (RigSetup){.options.outline = true}));
    cr_expect_eq(rigs[0].stages->executable.kernels.count, rigs[1].stages->executable.kernels.count);
    close_both(rigs);
}
