package cli

import (
	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/version"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the release and its commit",
		Example: "  gpufeed version --format json",
		Args:    arguments(0, 0, "no arguments"),
	}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result := struct {
			Schema  int    `json:"schema"`
			Version string `json:"version"`
			Commit  string `json:"commit,omitempty"`
		}{1, version.Number, version.Commit()}
		return format.write(cmd.OutOrStdout(), result, report.Document{Answer: "gpufeed " + version.String()})
	}
	return cmd
}
