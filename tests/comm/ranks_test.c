// comm/ on real ranks. The checks themselves are in tests/programs/.
#include "comm/exchange.h"
#include "comm/host.h"
#include "tests/support/launch.h"

TestSuite(ranks, .timeout = 600);

Test(ranks, the_exchange_gives_the_naive_sum_by_every_route) {
    // Limits on the ranks that share memory: none of them, some, and all.
    static const char *const limits[] = {"1", "1 2", "1 3", "1 2 4", "1 5", "1 2 3 6", "1 7", "1 2 4 8"};
    for (int i = 0; i < COUNT_OF(limits); i++) assert_status(test_run(i + 1, "exchange_check %s", limits[i]), 0);
}

Test(ranks, collectives) { assert_status(test_run(5, "message_check collectives"), 0); }
Test(ranks, all_agree_on_the_lowest_ranks_error) { assert_status(test_run(4, "message_check agreement"), 0); }
Test(ranks, channels_keep_order_and_contents) { assert_status(test_run(3, "message_check channel"), 0); }
Test(ranks, shared_memory_opens_or_fails_on_all) { assert_status(test_run(3, "message_check shared"), 0); }

Test(ranks, a_message_may_pass_2_gib) {
    if (host_memory_bytes() < (int64_t)6 << 30) cr_skip_test("this needs a host with 6 GiB");
    assert_status(test_run(2, "message_check long"), 0);
}

static bool slices_are_even_and_cover(int blocks, int replicas, int local_replicas) {
    enum { BLOCK = 16, FIRST = 3 * BLOCK };
    int *owners = ARENA_NEW(test_arena(), int, blocks);
    bool sound = true;
    for (int r = 0; r < replicas; r++) {
        Span slice = exchange_slice((Span){FIRST, (int64_t)blocks * BLOCK}, BLOCK, r, replicas, local_replicas);
        sound &=
            slice.first % BLOCK == 0 && slice.count % BLOCK == 0 && slice.count / BLOCK <= divide_up(blocks, replicas);
        for (int64_t i = 0; i < slice.count; i += BLOCK) owners[(slice.first + i - FIRST) / BLOCK]++;
    }
    for (int i = 0; i < blocks; i++) sound &= owners[i] == 1;
    return sound;
}

Test(ranks, slices_give_each_block_one_owner) {
    static const int sizes[] = {1, 7, 64, 1001};
    for (int replicas = 1; replicas <= 64; replicas++)
        for (int local_replicas = 1; local_replicas <= replicas; local_replicas++)
            for (int i = 0; i < COUNT_OF(sizes) && replicas % local_replicas == 0; i++)
                cr_assert(slices_are_even_and_cover(sizes[i], replicas, local_replicas),
                          "%d blocks, %d replicas, %d local", sizes[i], replicas, local_replicas);
}
