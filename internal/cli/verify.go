package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/checkpoint"
	"github.com/gpufeed/gpufeed/internal/pack"
	"github.com/gpufeed/gpufeed/internal/report"
)

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify PATH",
		Short: "Check a pack or a checkpoint against its checksums",
		Long: `Read every byte of a pack, a checkpoint or a folder of checkpoints, and compare
it with its checksums. The exit code is 3 if anything is damaged, missing or
unfinished.`,
		Example: "  gpufeed verify train-packed\n  gpufeed verify checkpoints/step-1000.pt",
		Args:    arguments(1, 1, "a pack or a checkpoint"),
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := untilSignal(cmd)
		defer stop()
		result, ok, err := verifyPath(ctx, cmd, args[0])
		if err != nil {
			return err
		}
		if err := output.write(cmd.OutOrStdout(), result, result.Document()); err != nil || ok {
			return err
		}
		return checkFailed("")
	}
	return cmd
}

func verifyPath(ctx context.Context, cmd *cobra.Command, path string) (result interface{ Document() report.Document }, ok bool, err error) {
	switch {
	case pack.IsPack(path):
		bar := newPackProgress(cmd)
		defer bar.clear()
		v, err := pack.Verify(ctx, path, bar.update)
		return v, err == nil && v.OK, err
	case checkpoint.Recognise(ctx, path):
		v, err := checkpoint.Verify(ctx, path)
		return v, v.OK, err
	}
	if _, err := os.Stat(path); err != nil {
		return nil, false, err
	}
	return nil, false, fmt.Errorf("%s is neither a pack nor a checkpoint; give the folder that gpufeed pack wrote, or a checkpoint file or its folder", path)
}
