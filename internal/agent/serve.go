package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/exporter-toolkit/web"
)

// Endpoints say where an agent answers.
type Endpoints struct {
	// Address serves metrics, with the TLS and authentication of an exporter-toolkit file, if one is named.
	Address, WebConfig string
	// Socket serves this node's users.
	Socket string
}

// Serve runs the agent, and answers for it, until ctx ends.
func (a *Agent) Serve(ctx context.Context, e Endpoints) error {
	if err := web.Validate(e.WebConfig); err != nil {
		return fmt.Errorf("the web configuration %s cannot be used: %w", e.WebConfig, err)
	}
	public, err := net.Listen("tcp", e.Address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer public.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	errorLog := slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug)

	if local, err := listenLocally(e.Socket); errors.Is(err, errSocketTaken) {
		return err
	} else if err != nil {
		a.Log.Warn("no socket, so run, top and report cannot reach this agent; choose one with --socket", "error", err)
	} else {
		users := &http.Server{Handler: a.localHandler(), ConnContext: withCaller, ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute, WriteTimeout: 5 * time.Minute, ErrorLog: errorLog}
		defer users.Close()
		go func() { stop(users.Serve(local)) }()
	}
	metrics := &http.Server{Handler: a.publicHandler(), ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute, ErrorLog: errorLog}
	defer metrics.Close()
	go func() { stop(web.Serve(public, metrics, &web.FlagConfig{WebConfigFile: &e.WebConfig}, a.Log)) }()

	a.Run(ctx)
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (a *Agent) publicHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(exporter{a.Snapshot}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 16, OfferedCompressions: []promhttp.Compression{promhttp.Identity, promhttp.Gzip},
	}))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "gpufeed agent: see /metrics") })
	return mux
}
