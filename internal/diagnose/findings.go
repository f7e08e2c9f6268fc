package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

// inquiry builds the finding for one cause.
type inquiry struct {
	*job
	Finding
	// The loader that lost most to the cause.
	name     string
	settings recording.Loader
	loader   *recording.Loading
	evidence []string
}

func (j *job) findings(s *Straggler) []Finding {
	findings := []Finding{}
	for _, cause := range recording.Causes() {
		switch seconds := j.total.Lost.Of(cause); {
		case seconds <= 0:
		case s != nil && s.Cause == cause:
			findings = append(findings, s.inquire(j, seconds))
		default:
			findings = append(findings, j.inquire(cause, seconds).conclude())
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(b.LostSeconds, a.LostSeconds) })
	return findings
}

func (j *job) inquire(cause recording.Cause, seconds float64) *inquiry {
	q := &inquiry{job: j, Finding: Finding{Cause: cause, LostSeconds: seconds, LostRatio: min(seconds/j.wall, 1)}, loader: &recording.Loading{}}
	for _, b := range j.total.Lost.Ranked() {
		if b.Cause == cause && q.Where == "" && j.total.Lost[b] >= seconds/10 {
			q.Where = b.Where
		}
	}
	for _, name := range slices.Sorted(maps.Keys(j.total.Loaders)) {
		if l := j.total.Loaders[name]; l.Lost.Of(cause) > q.loader.Lost.Of(cause) {
			q.name, q.settings, q.loader = name, j.facts.Loaders[name], l
		}
	}
	if work := q.loader.Work; work.Of(cause) > 0 && q.loader.Fetches > 0 {
		q.fact("%s of the %s that a batch takes to make", units.Percent(work.Of(cause)/work.Total()), units.Seconds(q.perBatch(work.Total())))
	}
	map[recording.Cause]func(){
		recording.StorageRead: q.storageRead, recording.StorageMetadata: q.storageMetadata, recording.Network: q.network,
		recording.Preprocessing: q.preprocessing, recording.CPUContention: q.contention, recording.MemoryPressure: q.memory,
		recording.WorkerStartup: q.startup, recording.BatchHandoff: q.handoff, recording.HostToDevice: q.hostToDevice,
		recording.Checkpoint: q.checkpoint, recording.Other: q.other,
	}[cause]()
	if len(q.evidence) == 0 {
		q.fact("%s lost", units.Seconds(seconds))
	}
	return q
}

func (q *inquiry) conclude() Finding {
	q.Evidence = sentence(strings.Join(q.evidence, "; "))
	q.Advice = strings.TrimSpace(sentence(q.next) + " " + q.Advice)
	return q.Finding
}

// markStuck rewords a wait on storage or a peer during which nothing came at all. Tuning the loader would not end it.
func (f *Finding) markStuck(symptom string) bool {
	if !slices.Contains([]recording.Cause{recording.StorageRead, recording.StorageMetadata, recording.Network}, f.Cause) {
		return false
	}
	where := cmp.Or(f.Where, "the data's source")
	f.summary, f.next = symptom+", while waiting on "+where, "check that "+where+" still answers"
	f.Advice, f.Change = sentence(f.next), nil
	return true
}

func sentence(s string) string { return strings.ToUpper(s[:1]) + s[1:] + "." }

func (q *inquiry) fact(format string, args ...any) {
	q.evidence = append(q.evidence, fmt.Sprintf(format, args...))
}

// corroborate adds a counter as evidence, if it was readable and is at least floor.
func (q *inquiry) corroborate(metric recording.Metric, subject string, floor float64, format string, show func(float64) string) {
	if v, ok := q.total.Metrics.Get(metric, subject); ok && v >= floor {
		q.fact(format, show(v))
	}
}

func (q *inquiry) perBatch(amount float64) float64 { return amount / float64(max(q.loader.Fetches, 1)) }

// place is " on /data", or "" if none is known.
func (q *inquiry) place(preposition string) string {
	if q.Where == "" {
		return ""
	}
	return " " + preposition + " " + q.Where
}

// coresEach is the cores that one rank has for itself and its workers, or 0 if that is not known.
func (q *inquiry) coresEach() float64 { return q.cores() / float64(max(q.perNode, 1)) }

// moreWorkers advises the concurrency that would hide a wait which needs no CPU.
func (q *inquiry) moreWorkers() string {
	needed := max(q.workersNeeded(q.loader.Work.Total()), q.settings.Workers+1)
	switch {
	case !q.settings.Torch:
		return fmt.Sprintf("fetch ahead in the background, %s at a time", units.Plural(needed, "batch"))
	case needed > 64:
		return fmt.Sprintf("keep about %s fetches in flight, with a thread pool in each worker", units.Count(needed))
	}
	return fmt.Sprintf("raise num_workers from %d to %d", q.settings.Workers, needed)
}
