// Dropout's masks and uniform numbers against a plain Philox-4x32-10.
#include "runtime/kernels/random.h"

#include "tests/support/kernels.h"

TestSuite(random, .timeout = 60);

typedef struct Words {
    uint32_t at[4];
} Words;

static Words philox(Words x, uint32_t key0, uint32_t key1) {
    for (int round = 0; round < 10; round++) {
        uint64_t low = 0xD2511F53ULL * x.at[0], high = 0xCD9E8D57ULL * x.at[2];
        x = (Words){{(uint32_t)(high >> 32) ^ x.at[1] ^ key0, (uint32_t)high, (uint32_t)(low >> 32) ^ x.at[3] ^ key1,
                     (uint32_t)low}};
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    return x;
}

// The known answers that Philox's authors publish with Random123.
Test(random, the_reference_is_philox) {
    static const struct {
        Words counter;
        uint32_t key[2];
        Words answer;
    } rows[] = {
        {{{0}}, {0}, {{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}}},
        {{{~0U, ~0U, ~0U, ~0U}}, {~0U, ~0U}, {{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}}},
        {{{0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}},
         {0xA4093822, 0x299F31D0},
         {{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}}},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Words got = philox(rows[i].counter, rows[i].key[0], rows[i].key[1]);
        cr_expect_arr_eq(got.at, rows[i].answer.at, sizeof got.at, "row %d", i);
    }
}

Test(random, masks_and_numbers_depend_on_the_place_in_the_step) {
    static const struct {
        int64_t seed, step, first_sample, node, samples, per_sample;
        double ratio;
    } rows[] = {
        {0, 0, 0, 0, 1, 1, 0.5},      {7, 3, 5, 0xFEDCBA98, 3, 37, 0.1},
        {-2, 1, 1, 9, 2, 16411, 0.9}, {0x123456789A, 99, (int64_t)1 << 33, 4, 2, 67, 0.5},
        {1, 1, 0, 1, 1, 200, 1},
    };
    for (int r = 0; r < COUNT_OF(rows); r++) {
        DropoutMaskParams params = {SHAPE(rows[r].samples, rows[r].per_sample), rows[r].per_sample, rows[r].ratio};
        double random[] = {(double)rows[r].seed, (double)rows[r].step, (double)rows[r].first_sample};
        TestOperand operands[] = {{INTEGERS(3), random},
                                  {INTEGERS(1), (double[]){(double)rows[r].node}},
                                  test_output(view_row_major(DTYPE_BOOL, params.shape))};
        TestOperand uniform[] = {operands[0], operands[1], test_output(view_row_major(DTYPE_F32, params.shape))};
        for (int64_t i = 0; i < shape_count(params.shape); i++) {
            int64_t element = rows[r].first_sample * rows[r].per_sample + i, number = element / 64 * 16 + element % 16;
            Words counter = {
                {(uint32_t)number, (uint32_t)(number >> 32), (uint32_t)rows[r].step, (uint32_t)rows[r].node}};
            Words bits = philox(counter, (uint32_t)rows[r].seed, (uint32_t)(rows[r].seed >> 32));
            operands[2].expected[i] = bits.at[element / 16 % 4] * 0x1p-32 >= params.ratio;
            uniform[2].expected[i] = (bits.at[element / 16 % 4] >> 8 | 1) * 0x1p-24;
        }
        expect_kernel(&(KernelCase){"Keep", &params, 2, 1, operands}, "row %d", r);
        UniformParams numbers = {params.shape, params.per_sample};
        expect_kernel(&(KernelCase){"Uniform", &numbers, 2, 1, uniform}, "row %d", r);
    }
}
