! Calls libtutti through the Fortran module, on the PERCEPTRON job's files. It says nothing unless a check fails.
module samples
    use, intrinsic :: iso_c_binding
    implicit none
    real(c_float), target :: x(6, 48)
    integer(c_int64_t), target :: labels(48)
contains
    integer(c_int) function read_x(context, rows, count, values) bind(c)
        type(c_ptr), value :: context, values
        integer(c_int64_t), value :: count
        integer(c_int64_t), intent(in) :: rows(count)
        real(c_float), pointer :: to(:, :)
        integer, pointer :: first
        call c_f_pointer(context, first)
        call c_f_pointer(values, to, [6_c_int64_t, count])
        to = x(:, first + rows)
        read_x = 0
    end function
end module

program fortran_check
    use mpi_f08
    use samples
    use tutti
    implicit none
    integer, target :: first
    integer :: rank, ranks, rows, unit, bytes
    type(c_ptr) :: run
    type(tutti_array) :: array
    type(tutti_facts) :: facts

    open (newunit=unit, file="x.npy", access="stream")
    inquire (unit, size=bytes)
    read (unit, pos=bytes - 4*size(x) + 1) x
    open (newunit=unit, file="label.npy", access="stream")
    inquire (unit, size=bytes)
    read (unit, pos=bytes - 8*size(labels) + 1) labels
    call MPI_Init_thread(MPI_THREAD_FUNNELED, rank)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    rows = 48/ranks
    first = 1 + rank*rows

    run = tutti_create(MPI_COMM_WORLD%MPI_VAL)
    if (tutti_feed(run, "x", TUTTI_SPLIT_TRAIN, TUTTI_FLOAT32, x(::2, :)) /= TUTTI_BAD_INPUT) error stop "a section"
    if (index(tutti_message(run), 'stream "x"') == 0) error stop "no message"
    call tutti_close(run)

    run = tutti_create(MPI_COMM_WORLD%MPI_VAL)
    call check(tutti_set(run, "output.dir=fed    "))
    call check(tutti_set(run, 'anchors=({name="w3"; kind="all";})'))
    call check(tutti_feed_callback(run, "x", TUTTI_SPLIT_TRAIN, TUTTI_FLOAT32, [6, rows], read_x, c_loc(first)))
    call check(tutti_feed(run, "label", TUTTI_SPLIT_TRAIN, TUTTI_INT64, labels(first:first + rows - 1)))
    call check(tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN))
    do while (tutti_next_warning(run) /= "")
    end do
    call tutti_request_stop(run)
    if (tutti_step(run) /= TUTTI_STOPPED) error stop "no stop"
    call check(tutti_step(run))
    call check(tutti_checkpoint(run))
    call check(tutti_step(run))
    call check(tutti_step(run))
    call check(tutti_evaluate(run))
    call check(tutti_save(run))
    call check(tutti_predict(run))

    facts = tutti_about(run)
    if (facts%step /= 4 .or. facts%eval_samples /= 11 .or. facts%replicas /= ranks) error stop "wrong facts"
    if (len(tutti_text(facts%fingerprint)) /= 16) error stop "no fingerprint"
    call check(tutti_read_weight(run, "w3", array))
    if (array%axes /= 2 .or. any(array%shape(:2) /= [131, 3])) error stop "wrong shape"
    block
        integer, allocatable :: bits(:)
        allocate (bits, source=transfer(tutti_floats(array), [0]))
        call check(tutti_read_anchor(run, "w3", array))
        if (size(bits) /= 393) error stop "wrong size"
        if (any(bits /= transfer(tutti_floats(array), [0]))) error stop "wrong anchor"
    end block
    call write_and_predict()
    call tutti_close(run)
    call MPI_Finalize()
contains
    ! With no last layer but its bias, the model gives that for any row.
    subroutine write_and_predict()
        real(c_float), target :: zeros(3, 131), y(3, 2)
        real(c_double), target :: bias(3)
        type(c_ptr) :: model
        zeros = 0
        bias = [1, 2, 3]
        model = c_null_ptr
        call check(tutti_write_weight(run, "w3", tutti_input(zeros)))
        if (rank == 0) call check(tutti_write_weight(run, "b3", tutti_input(bias)))
        if (rank /= 0) call check(tutti_write_weight(run, "b3"))
        facts = tutti_about(run)
        if (facts%weights_written /= 2) error stop "wrong count"
        call check(tutti_read_output(run, "y", 5_c_int64_t, 1_c_int64_t, array))
        if (any(nint(1000*tutti_floats(array)) /= [1000, 2000, 3000])) error stop "wrong output"
        call check(tutti_copy_model(run, model))
        if (tutti_model_run(model, x(:, :2), y) /= TUTTI_OK) error stop tutti_model_message(model)
        if (any(nint(1000*y(:, 2)) /= [1000, 2000, 3000])) error stop "wrong copy"
        call tutti_model_free(model)
    end subroutine

    subroutine check(status)
        integer, intent(in) :: status
        if (status /= TUTTI_OK) error stop tutti_message(run)
    end subroutine
end program
