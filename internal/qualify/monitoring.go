package qualify

import (
	"bytes"
	"context"
	"net/url"
	"slices"

	"github.com/gpufeed/gpufeed/internal/prom"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// alerts are those of deploy/prometheus/alerts.yml that watch the storage and the jobs.
func alerts() []string {
	return []string{"GPUDataWait", "GPUCheckpointStalls", "GPUIdleWithIOWait", "GPUMountHung", "GPUCheckpointDrainStuck", "GPUDirectStorageFallback"}
}

// agentMetric is served by every agent.
const agentMetric = "gpufeed_build_info"

func (r *run) monitoring(ctx context.Context, l *Line) {
	p := r.policy.Monitoring
	agents, err := onEachNode(ctx, r, func(ctx context.Context) finding {
		agent := prom.Server{URL: p.Agent}
		switch page, err := agent.Scrape(ctx); {
		case err != nil:
			return finding{Fail, "no agent: " + err.Error()}
		case !bytes.Contains(page, []byte("\n"+agentMetric)):
			return finding{Fail, "what answers at " + agent.String() + " is not a gpufeed agent"}
		case bytes.Contains(page, []byte(`gpufeed_collector_stale{collector="diagnosis"} 1`)):
			return finding{Fail, "the agent answers, but has stopped diagnosing"}
		}
		return finding{Pass, "the agent is up"}
	})
	if err != nil {
		l.check("agent", NotTested, "%v", err)
		return
	}
	byFinding(l, "agent", agents)
	if !r.Group.Leads() {
		return
	}
	if p.Prometheus == "" {
		l.check("alerts", NotTested, "the policy names no Prometheus; set monitoring.prometheus")
		return
	}
	server := prom.Server{URL: p.Prometheus, TokenFile: p.TokenFile}
	if checkRules(ctx, l, server) {
		checkScraping(ctx, l, server, len(agents))
	}
}

func checkRules(ctx context.Context, l *Line, server prom.Server) (answered bool) {
	var data struct {
		Groups []struct {
			Rules []struct{ Name, Health, LastError string }
		}
	}
	if err := server.Ask(ctx, "rules", url.Values{"type": {"alert"}}, &data); err != nil {
		l.check("alerts", NotTested, "%v", err)
		return false
	}
	missing, broken := alerts(), false
	for _, group := range data.Groups {
		for _, rule := range group.Rules {
			missing = slices.DeleteFunc(missing, func(name string) bool { return name == rule.Name })
			if rule.Health == "err" && slices.Contains(alerts(), rule.Name) {
				broken = true
				l.check("alerts", Fail, "rule %s cannot be evaluated: %s", rule.Name, rule.LastError)
			}
		}
	}
	if len(missing) > 0 {
		l.check("alerts", Fail, "%s has not loaded %s; add deploy/prometheus/alerts.yml to its rule_files", server, text.List("and", missing...))
	} else if !broken {
		l.check("alerts", Pass, "%s has all %d alert rules", server, len(alerts()))
	}
	return true
}

// checkScraping makes sure that the rules have something to fire on.
func checkScraping(ctx context.Context, l *Line, server prom.Server, nodes int) {
	var data struct{ Result []struct{} }
	if err := server.Ask(ctx, "query", url.Values{"query": {agentMetric}}, &data); err != nil {
		l.check("scraped", NotTested, "%v", err)
		return
	}
	l.atLeast("scraped", float64(len(data.Result)), float64(nodes), func(n float64) string { return units.Plural(n, "agent") }, "it scrapes %s")
}
