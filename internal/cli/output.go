package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/internal/atomicfile"
	"github.com/sinkflow/sinkflow/internal/run"
)

// output is the -o flag: where a command's result goes.
type output struct{ path string }

func (o *output) addFlagsTo(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&o.path, "output", "o", "", "write to this `file` instead of standard output")
}

// write calls produce with the destination, which may not be one of the inputs.
func (o *output) write(cmd *cobra.Command, inputs []string, produce func(io.Writer) error) error {
	if o.path == "" || o.path == "-" {
		return produce(cmd.OutOrStdout())
	}
	return writeFile(o.path, inputs, produce)
}

// writeFile replaces a file only once produce has succeeded.
func writeFile(path string, inputs []string, produce func(io.Writer) error) error {
	if err := checkNotInput(path, inputs); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() { // a link, a pipe or a device
		return writeInPlace(path, produce)
	}
	return atomicfile.Stream(path, produce)
}

// checkNotInput returns an error if writing path would destroy one of the inputs, the data of a run
// among them, or a file of any run.
func checkNotInput(path string, inputs []string) error {
	existing, err := os.Stat(path)
	if err != nil || !existing.Mode().IsRegular() {
		return nil //nolint:nilerr // there is no file to destroy
	}
	isSameFile := func(other string) bool {
		info, err := os.Stat(other)
		return err == nil && os.SameFile(existing, info)
	}
	if slices.ContainsFunc(inputs, isSameFile) {
		return fmt.Errorf("%s is an input of this command; choose another file to write", path)
	}
	for _, input := range inputs {
		if slices.ContainsFunc(run.ListInputFiles(input), isSameFile) {
			return fmt.Errorf("%s is the data that %s was trained on; choose another file to write", path, input)
		}
	}
	if target, err := filepath.EvalSymlinks(path); err == nil && run.IsRunFile(target) {
		return fmt.Errorf("%s is a part of a run; choose another file to write", path)
	}
	return nil
}

func writeInPlace(path string, produce func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(produce(file), file.Close())
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
