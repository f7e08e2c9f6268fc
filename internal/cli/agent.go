package cli

import (
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"regexp"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/agent"
	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/profile/uplink"
	"github.com/gpufeed/gpufeed/internal/units"
)

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Watch every job on this node, for Prometheus, top and report",
		Long: `Watch every job on this node, for Prometheus, top and report.

The agent finds the processes on each GPU, names them by Slurm job or pod, and
diagnoses them over a sliding window. Jobs under 'gpufeed run' send it their
exact figures. It keeps a history, which 'gpufeed report --since 2h' explains.`,
		Example: `  sudo gpufeed agent
  gpufeed agent --listen :9477 --web-config web.yml --dcgm http://localhost:9400/metrics`,
		Args: arguments(0, 0, "no arguments"),
	}
	config, check := watchFlags(cmd)
	endpoints, stateDir, historySize := agent.Endpoints{}, "", int64(256<<20)
	flags := cmd.Flags()
	flags.StringVar(&endpoints.Address, "listen", "127.0.0.1:9477", "serve /metrics on this `address`")
	flags.StringVar(&endpoints.WebConfig, "web-config", "", "exporter-toolkit `file` with TLS and authentication")
	flags.StringVar(&endpoints.Socket, "socket", uplink.Socket(), "`path` at which run, top and report reach the agent (they read $"+uplink.Variable+")")
	flags.StringVar(&stateDir, "state-dir", agent.StateDir(), "keep the history in this `folder`")
	flags.StringArrayVar(&config.Mounts, "mount", nil, "watch the mount at this `path` even while no job uses it (repeatable)")
	flags.IntVar(&config.MaxJobs, "max-jobs", config.MaxJobs, "the most jobs to watch at once, which bounds the series")
	sizeFlag(cmd, &historySize, "history-size", "the most that the history may take; 0 keeps none")
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := check(); err != nil {
			return err
		}
		if config.MaxJobs < 1 {
			return usageError("--max-jobs must be 1 or more")
		}
		if historySize != 0 && historySize < history.MinSize {
			return usageError("--history-size must be 0, or %s or more", units.BinaryBytes(history.MinSize))
		}
		for i, path := range config.Mounts {
			config.Mounts[i], _ = filepath.Abs(path)
		}
		config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		if *format == asJSON {
			config.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
		}
		if historySize > 0 {
			if config.History, err = history.Open(stateDir, historySize); err != nil {
				return fmt.Errorf("cannot keep a history: %w; choose another --state-dir, or --history-size 0", err)
			}
		}
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2)) // on hundreds of cores, Go's idle threads and caches would be most of the cost
		ctx, stop := untilSignal(cmd)
		defer stop()
		return agent.New(*config).Serve(ctx, endpoints)
	}
	return cmd
}

// watchFlags adds the flags that agent and top share. Call check once they are parsed.
func watchFlags(cmd *cobra.Command) (config *agent.Config, check func() error) {
	config = new(agent.Defaults())
	if cmd.Name() == "top" {
		config.Interval, config.Window = time.Second, 15*time.Second
	}
	match := cmd.Flags().String("match", "", "also watch processes whose command line matches this `regexp`")
	cmd.Flags().StringVar(&config.DCGM, "dcgm", "", "take the GPU fields that NVML lacks from the dcgm-exporter at this `URL`")
	durationFlag(cmd, &config.Window, "window", "how far back each diagnosis looks")
	durationFlag(cmd, &config.Interval, "interval", "the time between diagnoses")
	return config, func() (err error) {
		if *match != "" {
			if config.Match, err = regexp.Compile(*match); err != nil {
				return usageError("--match: %v; it takes a regular expression, such as 'train.*\\.py'", err)
			}
		}
		if address, err := url.Parse(config.DCGM); config.DCGM != "" && (err != nil || address.Scheme != "http" && address.Scheme != "https") {
			return usageError("--dcgm takes a URL, such as http://localhost:9400/metrics")
		}
		if config.Interval < 100*time.Millisecond || config.Interval > 30*time.Second {
			return usageError("--interval must be from 100ms to 30s")
		}
		if config.Window < 2*config.Interval || config.Window > 600*config.Interval {
			return usageError("--window must be from 2 to 600 times --interval, which is %s", config.Interval)
		}
		return nil
	}
}
