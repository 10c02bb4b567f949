package op

// Cause strips Gorgonia's wrapping, which errors.Is cannot see through, from
// the error of a run on one of Gorgonia's machines.
func Cause(err error) error {
	for {
		switch wrapper := err.(type) { //nolint:errorlint // these wrappers have no Unwrap
		case interface{ Err() error }:
			err = wrapper.Err()
		case interface{ Cause() error }:
			err = wrapper.Cause()
		default:
			return err
		}
	}
}
