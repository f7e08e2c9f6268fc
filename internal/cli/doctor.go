package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/text"
)

type doctorFlags struct {
	from                                      []string
	capture, settings, library, require, meet string
	format                                    *format
	ranks                                     *rankFlags
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [PATH...]",
		Short: "Audit whether this host can do GPUDirect Storage, and where nodes differ",
		Long: `Say, for each mount and direction, whether cuFile I/O can go direct and by which route,
and if not, what stands in the way. With no PATH, every storage mount is audited.

doctor only reads, needs no root and never loads libcufile. It predicts; 'gpufeed prove' proves.

Under a launcher, or with several captures, it shows where the nodes differ. To find each
other, ranks write a small hidden folder in --meet, and remove it once they have met.`,
		Example: `  gpufeed doctor /data
  srun --nodes 16 gpufeed doctor /data
  gpufeed doctor /data --capture node17.json
  gpufeed doctor --from node*.json --format html > audit.html`,
	}
	f := doctorFlags{format: formatFlag(cmd, asHTML), ranks: newRankFlags(cmd)}
	cmd.Flags().StringVar(&f.capture, "capture", "", "also save what was read, on every node, to this `FILE`")
	cmd.Flags().StringArrayVar(&f.from, "from", nil, "audit a saved capture `FILE` instead of this host; more .json files may follow")
	cmd.Flags().StringVar(&f.settings, "config", "", "judge this cufile.json `FILE`, as if "+config.PathVariable+" named it")
	cmd.Flags().StringVar(&f.library, "library", "", "judge by this libcufile `FILE` instead of the likeliest one")
	cmd.Flags().StringVar(&f.meet, "meet", ".", "under a launcher: a `folder` that every node can write to")
	choiceFlag(cmd, &f.require, "require", "exit 3 unless every mount is", "capable", "capable-read", "capable-write")
	for _, live := range []string{"capture", "config", "library", "meet"} {
		cmd.MarkFlagsMutuallyExclusive("from", live)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(f.from) > 0 {
			return f.auditCaptures(cmd, args)
		}
		return f.auditLive(cmd, args)
	}
	return cmd
}

func (f *doctorFlags) auditCaptures(cmd *cobra.Command, args []string) error {
	var paths []string
	for _, arg := range args { // the shell turns --from *.json into one flag and many arguments
		if strings.EqualFold(filepath.Ext(arg), ".json") {
			f.from = append(f.from, arg)
		} else {
			paths = append(paths, arg)
		}
	}
	nodes, err := doctor.LoadCaptures(f.from, paths)
	if err != nil {
		return err
	}
	return f.audit(cmd, nodes)
}

func (f *doctorFlags) auditLive(cmd *cobra.Command, paths []string) error {
	ctx, stop := untilSignal(cmd)
	defer stop()
	met := false
	err := f.ranks.together(ctx, cmd, f.meet, func(g *cluster.Group) error {
		met = true
		nodes, err := doctor.Collect(g, func() (survey.Host, error) { return f.survey(paths) })
		if err != nil || !g.Leads() {
			return err
		}
		if f.capture != "" && (len(nodes) > 1 || nodes[0].Host != nil) {
			if err := writable(f.capture); err != nil {
				return err
			}
			if err := doctor.SaveCapture(f.capture, nodes...); err != nil {
				return err
			}
		}
		return f.audit(cmd, nodes)
	})
	if !met && exitCode(err) == exitError {
		return fmt.Errorf("%w\n--meet names the folder in which ranks meet", err)
	}
	return err
}

func (f *doctorFlags) survey(paths []string) (survey.Host, error) {
	if err := mustExist(f.settings, f.library); err != nil {
		return survey.Host{}, err
	}
	o := survey.Live()
	o.Paths, o.Library = paths, f.library
	if f.settings != "" {
		o.Environ = append(o.Environ, config.PathVariable+"="+f.settings)
	}
	return survey.Read(o)
}

func (f *doctorFlags) audit(cmd *cobra.Command, nodes []doctor.Node) error {
	if len(nodes) > 1 {
		c := doctor.Compare(nodes)
		if err := f.format.write(cmd.OutOrStdout(), c, c.Document()); err != nil {
			return err
		}
		if f.require == "" && len(c.Failed()) > 0 {
			return errors.New("not every node could be audited")
		}
		return f.check(c.Incapable(requiredDirections(f.require)...))
	}
	if nodes[0].Host == nil {
		return errors.New(nodes[0].Error)
	}
	r := doctor.Audit(*nodes[0].Host)
	if err := f.format.write(cmd.OutOrStdout(), r, r.Document()); err != nil {
		return err
	}
	if f.require != "" && len(r.Mounts) == 0 {
		return checkFailed("required %s, but no storage mount was found", f.require)
	}
	return f.check(r.Incapable(requiredDirections(f.require)...))
}

func (f *doctorFlags) check(incapable []string) error {
	if f.require == "" || len(incapable) == 0 {
		return nil
	}
	return checkFailed("required %s, but that is not shown for %s", f.require, text.List("and", incapable...))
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
