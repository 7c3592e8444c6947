// Trains a surrogate inside a running simulation: heat in a ring whose conductivity grows with its temperature.
// From a window of cells, the model learns how the middle one changes over a leap of several solver steps.
// Usage: mpirun -n N heat_c job.cfg [KEY=VALUE]...
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti.h>

enum { CELLS = 2048, LEAP = 8, WINDOW = 2 * LEAP + 1 };

typedef struct Ring {
    int rank, ranks;
    int first, cells; // this rank's part
    int leaps;
    double heat[LEAP + CELLS + LEAP]; // with the neighbours' cells on either side
    float windows[CELLS][WINDOW], observed[CELLS];
} Ring;

static void exchange_edges(Ring *ring) {
    int left = (ring->rank + ring->ranks - 1) % ring->ranks, right = (ring->rank + 1) % ring->ranks;
    double *own = ring->heat + LEAP;
    MPI_Sendrecv(own, LEAP, MPI_DOUBLE, left, 0, own + ring->cells, LEAP, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(own + ring->cells - LEAP, LEAP, MPI_DOUBLE, right, 1, ring->heat, LEAP, MPI_DOUBLE, left, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// In [-1, 1), and the same whichever rank has the cell.
static double noise(int64_t cell, int64_t leap) {
    int64_t x = cell * 7919 + leap * 104729;
    for (int i = 0; i < 3; i++) x = (x * x + 12345) % 1000003;
    return 2 * (double)x / 1000003 - 1;
}

static double flow(double from, double to) { return (0.1 + 0.05 * (from + to) * (from + to)) * (from - to); }

static void diffuse(Ring *ring) {
    exchange_edges(ring);
    double *own = ring->heat + LEAP, in = flow(own[-1], own[0]);
    for (int i = 0; i < ring->cells; i++) {
        double out = flow(own[i], own[i + 1]);
        own[i] += in - out;
        in = out;
    }
}

// Stirs the ring, moves it on by one leap, and keeps what happened to each cell as a sample.
static void leap(Ring *ring) {
    double *own = ring->heat + LEAP;
    ring->leaps++;
    for (int i = 0; i < ring->cells; i++) own[i] = 0.5 * own[i] + 0.5 * noise(ring->first + i, ring->leaps);
    exchange_edges(ring);
    for (int i = 0; i < ring->cells; i++)
        for (int j = 0; j < WINDOW; j++) ring->windows[i][j] = (float)ring->heat[i + j];
    for (int i = 0; i < LEAP; i++) diffuse(ring);
    for (int i = 0; i < ring->cells; i++) ring->observed[i] = (float)own[i] - ring->windows[i][LEAP];
}

// Every rank gets the same status, so all of them can leave together.
static void check(tutti_run *run, tutti_status status) {
    if (status == TUTTI_OK) return;
    if (tutti_about(run)->rank == 0) fprintf(stderr, "heat: %s\n", tutti_message(run));
    tutti_close(run);
    MPI_Finalize();
    exit((int)status);
}

static tutti_run *open_job(Ring *ring, char **arguments, tutti_split split, tutti_mode mode) {
    tutti_run *run = tutti_create(MPI_COMM_WORLD);
    for (char **setting = arguments + 1; *setting; setting++) tutti_set(run, *setting);
    tutti_feed_memory(run, "window", split, &(tutti_array){ring->windows, TUTTI_FLOAT32, 2, {ring->cells, WINDOW}});
    tutti_feed_memory(run, "observed", split, &(tutti_array){ring->observed, TUTTI_FLOAT32, 1, {ring->cells}});
    check(run, tutti_open(run, arguments[0], mode));
    return run;
}

static void train(Ring *ring, char **arguments) {
    tutti_run *run = open_job(ring, arguments, TUTTI_SPLIT_TRAIN, TUTTI_MODE_OVERWRITE);
    const tutti_facts *facts = tutti_about(run);
    while (facts->step < facts->steps) {
        leap(ring);
        check(run, tutti_step(run));
        if (ring->rank == 0 && facts->step % 100 == 0) printf("leap %d: loss %.6f\n", ring->leaps, facts->loss);
    }
    check(run, tutti_save(run));
    if (ring->rank == 0) printf("fingerprint %s\n", facts->fingerprint);
    tutti_close(run);
}

// Compares the surrogate with the solver on a leap that it has not seen.
static void try_out(Ring *ring, char **arguments) {
    tutti_run *run = open_job(ring, arguments, TUTTI_SPLIT_EVAL, TUTTI_MODE_PREDICT);
    tutti_array rows;
    leap(ring);
    check(run, tutti_read_output(run, "change", ring->first, ring->cells, &rows));
    const float *predicted = rows.values;
    double squares[2] = {0, 0};
    for (int i = 0; i < ring->cells; i++) {
        squares[0] += pow(predicted[i] - ring->observed[i], 2);
        squares[1] += pow(ring->observed[i], 2);
    }
    MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (ring->rank == 0) printf("the surrogate is off by %.1f%% of the change\n", 100 * sqrt(squares[0] / squares[1]));
    tutti_close(run);
}

int main(int argc, char **argv) {
    static Ring ring;
    int provided;
    if (argc < 2) {
        fputs("usage: heat_c job.cfg [KEY=VALUE]...\n", stderr);
        return 2;
    }
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &ring.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ring.ranks);
    ring.first = CELLS * ring.rank / ring.ranks;
    ring.cells = CELLS * (ring.rank + 1) / ring.ranks - ring.first;
    train(&ring, argv + 1);
    try_out(&ring, argv + 1);
    MPI_Finalize();
    return 0;
}
