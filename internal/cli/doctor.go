package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/text"
)

func doctorCommand() *cobra.Command {
	var capture, from, settings, library, require string
	cmd := &cobra.Command{
		Use:   "doctor [PATH...]",
		Short: "Audit whether this host can do GPUDirect Storage",
		Long: `Say, for each mount and direction, whether cuFile I/O can go direct and by which route,
and if not, what stands in the way. With no PATH, every storage mount is audited.

doctor only reads, needs no root and never loads libcufile. It predicts; 'gpufeed prove' proves.`,
		Example: `  gpufeed doctor /data
  gpufeed doctor /data --capture node17.json
  gpufeed doctor --from node17.json --format html > audit.html`,
	}
	format := formatFlag(cmd, asHTML)
	cmd.Flags().StringVar(&capture, "capture", "", "also save what was read to this `FILE`")
	cmd.Flags().StringVar(&from, "from", "", "audit a saved capture `FILE` instead of this host")
	cmd.Flags().StringVar(&settings, "config", "", "judge this cufile.json `FILE`, as if "+config.PathVariable+" named it")
	cmd.Flags().StringVar(&library, "library", "", "judge by this libcufile `FILE` instead of the likeliest one")
	choiceFlag(cmd, &require, "require", "exit 3 unless every mount is", "capable", "capable-read", "capable-write")
	for _, live := range []string{"capture", "config", "library"} {
		cmd.MarkFlagsMutuallyExclusive("from", live)
	}

	read := func(paths []string) (survey.Host, error) {
		if from != "" {
			return doctor.LoadCapture(from, paths)
		}
		o := survey.Live()
		o.Paths, o.Library = paths, library
		if settings != "" {
			o.Environ = append(o.Environ, config.PathVariable+"="+settings)
		}
		return survey.Read(o)
	}
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if err := mustExist(settings, library); err != nil {
			return err
		}
		host, err := read(paths)
		if err != nil {
			return err
		}
		if capture != "" {
			if err := writable(capture); err != nil {
				return err
			}
			if err := doctor.SaveCapture(capture, host); err != nil {
				return err
			}
		}
		result := doctor.Audit(host)
		if err := format.write(cmd.OutOrStdout(), result, result.Document()); err != nil || require == "" {
			return err
		}
		if len(result.Mounts) == 0 {
			return checkFailed("required %s, but no storage mount was found", require)
		}
		if short := result.Incapable(requiredDirections(require)...); len(short) > 0 {
			return checkFailed("required %s, but that is not shown for %s", require, text.List("and", short...))
		}
		return nil
	}
	return cmd
}

// mustExist checks the files that flags name. Flags that were not given are empty.
func mustExist(paths ...string) error {
	for _, path := range paths {
		if _, err := os.Stat(path); path != "" && err != nil {
			return err
		}
	}
	return nil
}
