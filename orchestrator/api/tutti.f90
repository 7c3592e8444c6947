! The Fortran interface of libtutti. Compile it with your program, since a .mod file belongs to one compiler.
! Names and meanings are those of tutti.h and tutti_model.h.
! Arrays keep Fortran's order: the samples lie along the last axis.
module tutti
    use, intrinsic :: iso_c_binding
    implicit none
    private

    public :: tutti_create, tutti_set, tutti_feed, tutti_feed_callback, tutti_open, tutti_step, tutti_evaluate
    public :: tutti_predict, tutti_checkpoint, tutti_save, tutti_read_weight, tutti_read_anchor, tutti_read_output
    public :: tutti_close, tutti_about, tutti_message, tutti_next_warning, tutti_request_stop, tutti_text, tutti_floats
    public :: tutti_model_load, tutti_model_free, tutti_model_inputs, tutti_model_outputs, tutti_model_prepare
    public :: tutti_model_run, tutti_model_message, tutti_model_next_warning, tutti_input, tutti_output
    public :: tutti_write_weight, tutti_copy_model

    integer, parameter, public :: TUTTI_OK = 0, TUTTI_FAILURE = 1, TUTTI_BAD_INPUT = 2, TUTTI_STOPPED = 75
    integer, parameter, public :: TUTTI_MODE_TRAIN = 0, TUTTI_MODE_RESUME = 1, TUTTI_MODE_OVERWRITE = 2, &
                                  TUTTI_MODE_EVALUATE = 3, TUTTI_MODE_PREDICT = 4
    integer, parameter, public :: TUTTI_SPLIT_TRAIN = 0, TUTTI_SPLIT_EVAL = 1
    integer, parameter, public :: TUTTI_FLOAT32 = 0, TUTTI_FLOAT64 = 1, TUTTI_INT32 = 2, TUTTI_INT64 = 3, &
                                  TUTTI_UINT8 = 4

    type, bind(c), public :: tutti_array
        type(c_ptr) :: values = c_null_ptr
        integer(c_int) :: type = 0, axes = 0
        integer(c_int64_t) :: shape(9) = 0 ! in C's order
    end type

    type, bind(c), public :: tutti_buffer
        type(c_ptr) :: values = c_null_ptr
        integer(c_int) :: type = 0
        integer(c_int64_t) :: capacity = 0
    end type

    type, bind(c), public :: tutti_port
        type(c_ptr) :: name ! read it with tutti_text
        integer(c_int) :: type, axes
        integer(c_int64_t) :: shape(9) ! in C's order
        integer(c_int64_t) :: row_elements
    end type

    type, bind(c), public :: tutti_score
        type(c_ptr) :: field
        real(c_double) :: value
    end type

    type, bind(c), public :: tutti_facts
        integer(c_int64_t) :: step, steps, epoch, step_samples
        real(c_double) :: loss, learning_rate, gradient_norm
        integer(c_int64_t) :: eval_step
        real(c_double) :: eval_loss, eval_accuracy
        integer(c_int64_t) :: train_samples, eval_samples, batch, micro_batch, trained_parameters
        integer(c_int) :: rank, replicas, stages, threads
        type(c_ptr) :: device, weights ! read these with tutti_text
        integer(c_int) :: weights_are_trained
        type(c_ptr) :: fingerprint, predictions
        integer(c_int64_t) :: weights_written
        type(c_ptr) :: scores ! to score_count of tutti_score
        integer(c_int) :: score_count, shards
    end type

    abstract interface
        ! `rows` count from 0.
        integer(c_int) function tutti_reader(context, rows, count, values) bind(c)
            import
            type(c_ptr), value :: context, values
            integer(c_int64_t), value :: count
            integer(c_int64_t), intent(in) :: rows(count)
        end function
    end interface

    ! These two describe a contiguous `target`, whose rows lie along its last axis.
    interface tutti_input
        module procedure input_float32, input_float64, input_int32, input_int64, input_uint8
    end interface
    interface tutti_output
        module procedure output_float32, output_float64, output_int32, output_int64, output_uint8
    end interface

    ! It takes lists of tutti_input and tutti_output or, for one of each, any two real arrays of one kind.
    interface tutti_model_run
        module procedure run_lists, run_float32, run_float64
    end interface

    ! Each is spelled out: through a shared abstract interface, gfortran 12 does not always pass `run` by value.
    interface
        integer(c_int) function tutti_step(run) bind(c)
            import
            type(c_ptr), value :: run
        end function
        integer(c_int) function tutti_evaluate(run) bind(c)
            import
            type(c_ptr), value :: run
        end function
        integer(c_int) function tutti_predict(run) bind(c)
            import
            type(c_ptr), value :: run
        end function
        integer(c_int) function tutti_checkpoint(run) bind(c)
            import
            type(c_ptr), value :: run
        end function
        integer(c_int) function tutti_save(run) bind(c)
            import
            type(c_ptr), value :: run
        end function
        subroutine tutti_close(run) bind(c)
            import
            type(c_ptr), value :: run
        end subroutine
        subroutine tutti_request_stop(run) bind(c)
            import
            type(c_ptr), value :: run
        end subroutine
        type(c_ptr) function c_about(run) bind(c, name="tutti_about")
            import
            type(c_ptr), value :: run
        end function
        type(c_ptr) function c_message(run) bind(c, name="tutti_message")
            import
            type(c_ptr), value :: run
        end function
        type(c_ptr) function c_next_warning(run) bind(c, name="tutti_next_warning")
            import
            type(c_ptr), value :: run
        end function
        integer(c_int) function c_read_weight(run, name, array) bind(c, name="tutti_read_weight")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: name(*)
            type(tutti_array), intent(out) :: array
        end function
        integer(c_int) function c_write_weight(run, name, array) bind(c, name="tutti_write_weight")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: name(*)
            type(tutti_array), optional :: array
        end function
        ! `model` is c_null_ptr at first.
        integer(c_int) function tutti_copy_model(run, model) bind(c)
            import
            type(c_ptr), value :: run
            type(c_ptr), intent(inout) :: model
        end function
        integer(c_int) function c_read_anchor(run, name, array) bind(c, name="tutti_read_anchor")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: name(*)
            type(tutti_array), intent(out) :: array
        end function
        ! With mpi_f08, pass communicator%MPI_VAL.
        type(c_ptr) function tutti_create(communicator) bind(c, name="tutti_create_fortran")
            import
            integer(c_int), value :: communicator
        end function
        integer(c_int) function c_set(run, assignment) bind(c, name="tutti_set")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: assignment(*)
        end function
        integer(c_int) function c_feed_memory(run, stream, split, samples) bind(c, name="tutti_feed_memory")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: stream(*)
            integer(c_int), value :: split
            type(tutti_array), intent(in) :: samples
        end function
        integer(c_int) function c_feed_callback(run, stream, split, samples, reader, context) &
            bind(c, name="tutti_feed_callback")
            import
            type(c_ptr), value :: run, context
            character(kind=c_char), intent(in) :: stream(*)
            integer(c_int), value :: split
            type(tutti_array), intent(in) :: samples
            type(c_funptr), value :: reader
        end function
        integer(c_int) function c_open(run, job_file, mode) bind(c, name="tutti_open")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: job_file(*)
            integer(c_int), value :: mode
        end function
        integer(c_int) function c_read_output(run, name, first, count, rows) bind(c, name="tutti_read_output")
            import
            type(c_ptr), value :: run
            character(kind=c_char), intent(in) :: name(*)
            integer(c_int64_t), value :: first, count
            type(tutti_array), intent(out) :: rows
        end function
        integer(c_int) function c_model_load(onnx_file, weights_file, threads, model) bind(c, name="tutti_model_load")
            import
            character(kind=c_char), intent(in) :: onnx_file(*)
            character(kind=c_char), intent(in), optional :: weights_file(*)
            integer(c_int), value :: threads
            type(c_ptr), intent(out) :: model
        end function
        subroutine tutti_model_free(model) bind(c)
            import
            type(c_ptr), value :: model
        end subroutine
        type(c_ptr) function c_model_input(model, index) bind(c, name="tutti_model_input")
            import
            type(c_ptr), value :: model
            integer(c_int), value :: index
        end function
        type(c_ptr) function c_model_output(model, index) bind(c, name="tutti_model_output")
            import
            type(c_ptr), value :: model
            integer(c_int), value :: index
        end function
        integer(c_int) function c_model_prepare(model, inputs, input_count) bind(c, name="tutti_model_prepare")
            import
            type(c_ptr), value :: model
            type(tutti_array), intent(in) :: inputs(*)
            integer(c_int), value :: input_count
        end function
        integer(c_int) function c_model_run(model, inputs, input_count, outputs, output_count) &
            bind(c, name="tutti_model_run")
            import
            type(c_ptr), value :: model
            type(tutti_array) :: inputs(*)
            type(tutti_buffer) :: outputs(*) ! no intent(in), from which gfortran concludes that the values stay
            integer(c_int), value :: input_count, output_count
        end function
        type(c_ptr) function c_model_message(model) bind(c, name="tutti_model_message")
            import
            type(c_ptr), value :: model
        end function
        type(c_ptr) function c_model_next_warning(model) bind(c, name="tutti_model_next_warning")
            import
            type(c_ptr), value :: model
        end function
        integer(c_size_t) function c_length(text) bind(c, name="strlen")
            import
            type(c_ptr), value :: text
        end function
    end interface

contains

    integer function tutti_set(run, assignment)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: assignment
        tutti_set = c_set(run, trim(assignment)//c_null_char)
    end function

    type(tutti_array) function array_of(values, type, extents) result(array)
        type(c_ptr), intent(in) :: values
        integer, intent(in) :: type
        integer(c_int64_t), intent(in) :: extents(:)
        integer :: kept
        kept = min(size(extents), size(array%shape)) ! the library refuses more
        array = tutti_array(values, type, size(extents))
        array%shape(:kept) = extents(kept:1:-1)
    end function

    ! An array that is not contiguous gets NULL for its values, which the library refuses.
    type(tutti_array) function array_at(values, type)
        type(*), intent(in), target :: values(..)
        integer, intent(in) :: type
        array_at = array_of(c_null_ptr, type, shape(values, c_int64_t))
        if (size(values, kind=c_int64_t) > 0 .and. is_contiguous(values)) array_at%values = c_loc(values)
    end function

    ! tutti keeps the address, so the array must be a contiguous `target` that outlives the run. `type` must be its
    ! elements'. One that is not contiguous is refused, as if it were NULL.
    integer function tutti_feed(run, stream, split, type, samples)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: stream
        integer, intent(in) :: split, type
        type(*), intent(in), target :: samples(..)
        tutti_feed = c_feed_memory(run, trim(stream)//c_null_char, split, array_at(samples, type))
    end function

    ! `extents` are those that an array of this rank's samples would have.
    integer function tutti_feed_callback(run, stream, split, type, extents, reader, context)
        type(c_ptr), intent(in) :: run, context
        character(*), intent(in) :: stream
        integer, intent(in) :: split, type, extents(:)
        procedure(tutti_reader) :: reader
        tutti_feed_callback = c_feed_callback(run, trim(stream)//c_null_char, split, &
                                              array_of(c_null_ptr, type, int(extents, c_int64_t)), &
                                              c_funloc(reader), context)
    end function

    integer function tutti_open(run, job_file, mode)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: job_file
        integer, intent(in) :: mode
        tutti_open = c_open(run, trim(job_file)//c_null_char, mode)
    end function

    integer function tutti_read_weight(run, name, weight)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: name
        type(tutti_array), intent(out) :: weight
        tutti_read_weight = c_read_weight(run, trim(name)//c_null_char, weight)
    end function

    ! `weight` is a tutti_input, and only rank 0 needs one.
    integer function tutti_write_weight(run, name, weight)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: name
        type(tutti_array), optional :: weight
        tutti_write_weight = c_write_weight(run, trim(name)//c_null_char, weight)
    end function

    integer function tutti_read_anchor(run, name, anchor)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: name
        type(tutti_array), intent(out) :: anchor
        tutti_read_anchor = c_read_anchor(run, trim(name)//c_null_char, anchor)
    end function

    ! `first` counts from 0.
    integer function tutti_read_output(run, name, first, count, rows)
        type(c_ptr), intent(in) :: run
        character(*), intent(in) :: name
        integer(c_int64_t), intent(in) :: first, count
        type(tutti_array), intent(out) :: rows
        tutti_read_output = c_read_output(run, trim(name)//c_null_char, first, count, rows)
    end function

    ! A copy of the elements of a TUTTI_FLOAT32 array, and none of any other.
    function tutti_floats(array) result(floats)
        type(tutti_array), intent(in) :: array
        real(c_float), allocatable :: floats(:)
        real(c_float), pointer :: values(:)
        allocate (floats(0))
        if (array%type /= TUTTI_FLOAT32 .or. .not. c_associated(array%values)) return
        call c_f_pointer(array%values, values, [product(array%shape(:array%axes))])
        floats = values
    end function

    ! The facts as they are now.
    type(tutti_facts) function tutti_about(run)
        type(c_ptr), intent(in) :: run
        type(tutti_facts), pointer :: facts
        call c_f_pointer(c_about(run), facts)
        tutti_about = facts
    end function

    ! A C string, or "" for NULL.
    function tutti_text(chars) result(text)
        type(c_ptr), intent(in) :: chars
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        text = ""
        if (.not. c_associated(chars)) return
        call c_f_pointer(chars, letters, [c_length(chars)])
        text = transfer(letters, repeat(" ", size(letters)))
    end function

    function tutti_message(run) result(text)
        type(c_ptr), intent(in) :: run
        character(:), allocatable :: text
        text = tutti_text(c_message(run))
    end function

    ! "" when there is no more.
    function tutti_next_warning(run) result(text)
        type(c_ptr), intent(in) :: run
        character(:), allocatable :: text
        text = tutti_text(c_next_warning(run))
    end function

    ! Without `threads` it uses one.
    integer function tutti_model_load(onnx_file, model, weights_file, threads) result(status)
        character(*), intent(in) :: onnx_file
        type(c_ptr), intent(out) :: model
        character(*), intent(in), optional :: weights_file
        integer, intent(in), optional :: threads
        integer(c_int) :: count
        count = 1
        if (present(threads)) count = threads
        if (present(weights_file)) then
            status = c_model_load(trim(onnx_file)//c_null_char, trim(weights_file)//c_null_char, count, model)
        else
            status = c_model_load(trim(onnx_file)//c_null_char, threads=count, model=model)
        end if
    end function

    function tutti_model_inputs(model) result(ports)
        type(c_ptr), intent(in) :: model
        type(tutti_port), allocatable :: ports(:)
        type(tutti_port), pointer :: port
        allocate (ports(0))
        do while (c_associated(c_model_input(model, size(ports))))
            call c_f_pointer(c_model_input(model, size(ports)), port)
            ports = [ports, port]
        end do
    end function

    function tutti_model_outputs(model) result(ports)
        type(c_ptr), intent(in) :: model
        type(tutti_port), allocatable :: ports(:)
        type(tutti_port), pointer :: port
        allocate (ports(0))
        do while (c_associated(c_model_output(model, size(ports))))
            call c_f_pointer(c_model_output(model, size(ports)), port)
            ports = [ports, port]
        end do
    end function

    type(tutti_array) function input_float32(values)
        real(c_float), intent(in), target :: values(..)
        input_float32 = array_at(values, TUTTI_FLOAT32)
    end function

    type(tutti_array) function input_float64(values)
        real(c_double), intent(in), target :: values(..)
        input_float64 = array_at(values, TUTTI_FLOAT64)
    end function

    type(tutti_array) function input_int32(values)
        integer(c_int32_t), intent(in), target :: values(..)
        input_int32 = array_at(values, TUTTI_INT32)
    end function

    type(tutti_array) function input_int64(values)
        integer(c_int64_t), intent(in), target :: values(..)
        input_int64 = array_at(values, TUTTI_INT64)
    end function

    type(tutti_array) function input_uint8(values)
        integer(c_int8_t), intent(in), target :: values(..)
        input_uint8 = array_at(values, TUTTI_UINT8)
    end function

    type(tutti_buffer) function buffer_at(values, type)
        type(*), target :: values(..)
        integer, intent(in) :: type
        buffer_at = tutti_buffer(c_null_ptr, type, size(values, kind=c_int64_t))
        if (buffer_at%capacity > 0 .and. is_contiguous(values)) buffer_at%values = c_loc(values)
    end function

    type(tutti_buffer) function output_float32(values)
        real(c_float), target :: values(..)
        output_float32 = buffer_at(values, TUTTI_FLOAT32)
    end function

    type(tutti_buffer) function output_float64(values)
        real(c_double), target :: values(..)
        output_float64 = buffer_at(values, TUTTI_FLOAT64)
    end function

    type(tutti_buffer) function output_int32(values)
        integer(c_int32_t), target :: values(..)
        output_int32 = buffer_at(values, TUTTI_INT32)
    end function

    type(tutti_buffer) function output_int64(values)
        integer(c_int64_t), target :: values(..)
        output_int64 = buffer_at(values, TUTTI_INT64)
    end function

    type(tutti_buffer) function output_uint8(values)
        integer(c_int8_t), target :: values(..)
        output_uint8 = buffer_at(values, TUTTI_UINT8)
    end function

    integer function tutti_model_prepare(model, inputs)
        type(c_ptr), intent(in) :: model
        type(tutti_array), intent(in) :: inputs(:)
        tutti_model_prepare = c_model_prepare(model, inputs, size(inputs))
    end function

    integer function run_lists(model, inputs, outputs)
        type(c_ptr), intent(in) :: model
        type(tutti_array) :: inputs(:)
        type(tutti_buffer) :: outputs(:)
        run_lists = c_model_run(model, inputs, size(inputs), outputs, size(outputs))
    end function

    integer function run_float32(model, input, output)
        type(c_ptr), intent(in) :: model
        real(c_float), intent(in), contiguous, target :: input(..)
        real(c_float), intent(inout), contiguous, target :: output(..)
        run_float32 = c_model_run(model, [tutti_input(input)], 1, [tutti_output(output)], 1)
    end function

    integer function run_float64(model, input, output)
        type(c_ptr), intent(in) :: model
        real(c_double), intent(in), contiguous, target :: input(..)
        real(c_double), intent(inout), contiguous, target :: output(..)
        run_float64 = c_model_run(model, [tutti_input(input)], 1, [tutti_output(output)], 1)
    end function

    function tutti_model_message(model) result(text)
        type(c_ptr), intent(in) :: model
        character(:), allocatable :: text
        text = tutti_text(c_model_message(model))
    end function

    ! "" when there is no more.
    function tutti_model_next_warning(model) result(text)
        type(c_ptr), intent(in) :: model
        character(:), allocatable :: text
        text = tutti_text(c_model_next_warning(model))
    end function
end module
