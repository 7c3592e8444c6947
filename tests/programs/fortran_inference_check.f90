! Runs models through the Fortran module, with no MPI. It says nothing unless a check fails.
program fortran_inference_check
    use, intrinsic :: iso_c_binding
    use tutti
    implicit none
    type(c_ptr) :: model

    call perceptron_gives_the_predictions()
    call lists_of_several_types()
contains
    subroutine check(status)
        integer, intent(in) :: status
        if (status /= TUTTI_OK) error stop tutti_model_message(model)
    end subroutine

    ! A .npy file ends with its values.
    subroutine load(name, values)
        character(*), intent(in) :: name
        real(c_float), intent(out) :: values(:, :)
        integer :: unit, bytes
        open (newunit=unit, file=name, access="stream")
        inquire (unit, size=bytes)
        read (unit, pos=bytes - 4*size(values) + 1) values
        close (unit)
    end subroutine

    logical function same(a, b)
        real(c_float), intent(in) :: a(:, :), b(:, :)
        same = all(transfer(a, [0]) == transfer(b, [0]))
    end function

    subroutine perceptron_gives_the_predictions()
        real(c_float) :: x(6, 11), y(3, 11), expected(3, 11)
        real(c_double) :: wide(3, 11)
        call load("x-eval.npy", x)
        call load("run/predictions/y.npy", expected)
        if (tutti_model_load("absent.onnx", model) /= TUTTI_BAD_INPUT) error stop "it loaded nothing"
        if (index(tutti_model_message(model), "absent.onnx") == 0) error stop "no message"
        call tutti_model_free(model)

        call check(tutti_model_load("model.onnx  ", model, weights_file="run/weights.safetensors", threads=2))
        if (tutti_model_next_warning(model) /= "") error stop "a warning"
        y = 0
        call check(tutti_model_run(model, x(:, 1::2), y(:, 1::2)))
        call check(tutti_model_run(model, x(:, 2::2), y(:, 2::2)))
        if (.not. same(y, expected)) error stop "wrong floats"
        call check(tutti_model_run(model, real(x, c_double), wide))
        if (.not. same(real(wide, c_float), expected)) error stop "wrong doubles"
        if (tutti_model_run(model, transpose(x), y) /= TUTTI_BAD_INPUT) error stop "it took a transpose"
        call tutti_model_free(model)
    end subroutine

    subroutine lists_of_several_types()
        integer(c_int32_t), target :: ids(2, 3)
        integer(c_int64_t), target :: doubled(2, 3)
        real(c_float), target :: scale(1, 3), picked(2, 3)
        type(tutti_port), allocatable :: ports(:)
        ids = reshape([0, 1, 2, 3, 3, 0], shape(ids))
        scale(1, :) = [1, 2, 3]
        picked = 0
        doubled = 0
        call check(tutti_model_load("lookup.onnx", model))
        allocate (ports, source=tutti_model_inputs(model))
        if (size(ports) /= 2) error stop "wrong inputs"
        if (size(tutti_model_outputs(model)) /= 0) error stop "outputs too early"
        if (tutti_text(ports(2)%name) /= "scale" .or. ports(1)%type /= TUTTI_INT64) error stop "wrong inputs"
        call check(tutti_model_prepare(model, [tutti_input(ids), tutti_input(scale)]))
        ports = tutti_model_outputs(model)
        if (size(ports) /= 2 .or. ports(1)%row_elements /= 2) error stop "wrong outputs"
        call check(tutti_model_run(model, [tutti_input(ids), tutti_input(scale)], &
                                   [tutti_output(picked), tutti_output(doubled)]))
        if (any(nint(picked) /= reshape([10, 20, 60, 80, 120, 30], shape(ids)))) error stop "wrong floats"
        if (any(doubled /= 2*ids)) error stop "wrong integers"
        if (tutti_model_run(model, [tutti_input(ids(:, ::2)), tutti_input(scale(:, :2))], &
                            [tutti_output(picked), tutti_buffer()]) /= TUTTI_BAD_INPUT) error stop "a section"
        call tutti_model_free(model)
    end subroutine
end program
