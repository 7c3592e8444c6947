! The program of heat.c, in Fortran. Usage: mpirun -n N heat_fortran job.cfg [KEY=VALUE]...
program heat
    use, intrinsic :: iso_c_binding, only: c_ptr
    use, intrinsic :: iso_fortran_env, only: error_unit, int64, real32, real64
    use mpi_f08
    use tutti
    implicit none

    integer, parameter :: all_cells = 2048, leap_steps = 8, window = 2*leap_steps + 1
    integer :: rank, ranks, first, cells, provided, leaps = 0
    real(real64), allocatable :: u(:) ! this rank's cells from 1, with the neighbours' on either side
    real(real32), allocatable, target :: windows(:, :), observed(:)
    type(c_ptr) :: run

    if (command_argument_count() < 1) stop "usage: heat_fortran job.cfg [KEY=VALUE]..."
    call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    first = all_cells*rank/ranks
    cells = all_cells*(rank + 1)/ranks - first
    allocate (u(1 - leap_steps:cells + leap_steps), source=0.0_real64)
    allocate (windows(window, cells), observed(cells))
    call train()
    call try_out()
    call MPI_Finalize()

contains

    subroutine exchange_edges()
        integer :: left, right
        left = modulo(rank - 1, ranks)
        right = modulo(rank + 1, ranks)
        call MPI_Sendrecv(u(1), leap_steps, MPI_REAL8, left, 0, u(cells + 1), leap_steps, MPI_REAL8, right, 0, &
                          MPI_COMM_WORLD, MPI_STATUS_IGNORE)
        call MPI_Sendrecv(u(cells - leap_steps + 1), leap_steps, MPI_REAL8, right, 1, u(1 - leap_steps), leap_steps, &
                          MPI_REAL8, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    end subroutine

    ! In [-1, 1), and the same whichever rank has the cell.
    real(real64) function noise(cell)
        integer, intent(in) :: cell
        integer(int64) :: x
        integer :: i
        x = cell*7919_int64 + leaps*104729_int64
        do i = 1, 3
            x = mod(x*x + 12345, 1000003_int64)
        end do
        noise = 2*real(x, real64)/1000003 - 1
    end function

    elemental real(real64) function flow(from, to)
        real(real64), intent(in) :: from, to
        flow = (0.1_real64 + (0.05_real64*(from + to))*(from + to))*(from - to)
    end function

    ! Stirs the ring, moves it on by one leap, and keeps what happened to each cell as a sample.
    subroutine leap()
        integer :: i
        leaps = leaps + 1
        u(1:cells) = 0.5_real64*u(1:cells) + 0.5_real64*[(noise(first + i - 1), i=1, cells)]
        call exchange_edges()
        do i = 1, cells
            windows(:, i) = real(u(i - leap_steps:i + leap_steps), real32)
        end do
        do i = 1, leap_steps
            call exchange_edges()
            u(1:cells) = u(1:cells) + (flow(u(0:cells - 1), u(1:cells)) - flow(u(1:cells), u(2:cells + 1)))
        end do
        observed(:) = real(u(1:cells), real32) - windows(leap_steps + 1, :)
    end subroutine

    ! Every rank gets the same status, so all of them can leave together.
    subroutine check(status)
        integer, intent(in) :: status
        if (status == TUTTI_OK) return
        if (rank == 0) write (error_unit, "(2a)") "heat: ", tutti_message(run)
        call tutti_close(run)
        call MPI_Finalize()
        stop status, quiet = .true.
    end subroutine

    subroutine open_job(split, mode)
        integer, intent(in) :: split, mode
        character(4096) :: argument
        integer :: i, status ! a mistake in setting up also fails tutti_open, so only that is checked
        run = tutti_create(MPI_COMM_WORLD%MPI_VAL)
        do i = 2, command_argument_count()
            call get_command_argument(i, argument)
            status = tutti_set(run, argument)
        end do
        status = tutti_feed(run, "window", split, TUTTI_FLOAT32, windows)
        status = tutti_feed(run, "observed", split, TUTTI_FLOAT32, observed)
        call get_command_argument(1, argument)
        call check(tutti_open(run, argument, mode))
    end subroutine

    subroutine train()
        type(tutti_facts) :: facts
        call open_job(TUTTI_SPLIT_TRAIN, TUTTI_MODE_OVERWRITE)
        facts = tutti_about(run)
        do while (facts%step < facts%steps)
            call leap()
            call check(tutti_step(run))
            facts = tutti_about(run)
            if (rank == 0 .and. mod(leaps, 100) == 0) print "(a, i0, a, f8.6)", "leap ", leaps, ": loss ", facts%loss
        end do
        call check(tutti_save(run))
        facts = tutti_about(run)
        if (rank == 0) print "(2a)", "fingerprint ", tutti_text(facts%fingerprint)
        call tutti_close(run)
    end subroutine

    ! Compares the surrogate with the solver on a leap that it has not seen.
    subroutine try_out()
        type(tutti_array) :: rows
        real(real64) :: squares(2)
        call open_job(TUTTI_SPLIT_EVAL, TUTTI_MODE_PREDICT)
        call leap()
        call check(tutti_read_output(run, "change", int(first, int64), int(cells, int64), rows))
        squares = [sum(real(tutti_floats(rows) - observed, real64)**2), sum(real(observed, real64)**2)]
        call MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD)
        if (rank == 0) print "(a, f0.1, a)", "the surrogate is off by ", &
            100*sqrt(squares(1)/squares(2)), "% of the change"
        call tutti_close(run)
    end subroutine
end program
