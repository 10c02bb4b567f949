package cli

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkflow/sinkflow/configs"
	"github.com/sinkflow/sinkflow/internal/atomicfile"
)

const schemaFile = "sinkflow.schema.json"

func (a *app) newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init [NAME]",
		Short:   "Write an example config, with its data, into this directory",
		Long:    "Write an example config, with its data, into this directory. Without a name, list the examples.",
		Example: "  sinkflow init moons",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var text strings.Builder
			if len(args) == 0 {
				for _, example := range configs.Examples() {
					fmt.Fprintf(&text, "%-16s %s\n", example.Name, example.Summary)
				}
			} else if err := writeExample(&text, strings.TrimSuffix(args[0], ".yaml")); err != nil {
				return err
			}
			_, err := fmt.Fprint(cmd.OutOrStdout(), text.String())
			return err
		},
	}
}

// writeExample writes nothing if that would replace a file of the user's.
func writeExample(output *strings.Builder, name string) error {
	files, err := configs.ExampleFiles(name)
	if err != nil {
		return err
	}
	config := name + ".yaml"
	files[config] = append([]byte("# yaml-language-server: $schema="+schemaFile+"\n"), files[config]...)
	for file, text := range files {
		if existing, err := os.ReadFile(file); err == nil && !bytes.Equal(existing, text) {
			return fmt.Errorf("%s exists already and differs from the example; move it, or use another directory", file)
		}
	}
	if files[schemaFile], err = configs.Schema(); err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(files))
	for _, file := range names {
		if err := atomicfile.Write(file, files[file]); err != nil {
			return err
		}
	}
	fmt.Fprintf(output, "Wrote %s\nNext: sinkflow train %s\n", strings.Join(names, ", "), config)
	return nil
}
