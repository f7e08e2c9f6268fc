package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/pack"
)

func unpackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unpack DIR OUT",
		Short: "Restore the files of a pack, byte for byte",
		Long: `Restore the original files of the WebDataset or Arrow pack DIR into OUT, a new or
empty folder. Each file is checked against its checksum, and nothing is written
outside OUT. From a damaged pack, whatever is intact is restored.`,
		Example: "  gpufeed unpack train-packed train",
		Args:    arguments(2, 2, "a pack and a folder to restore it into"),
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := untilSignal(cmd)
		defer stop()
		bar := newPackProgress(cmd)
		result, err := pack.Unpack(ctx, args[0], args[1], bar.update)
		if bar.clear(); err != nil {
			return err
		}
		if err := output.write(cmd.OutOrStdout(), result, result.Document()); err != nil || result.Lost == 0 {
			return err
		}
		return errors.New("the pack is damaged, and not every file was restored")
	}
	return cmd
}
