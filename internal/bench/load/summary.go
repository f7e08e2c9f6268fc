package load

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

func (r *recorder) summarise(role *role, b *book, bursts []span, now time.Duration) result.Role {
	out := result.Role{
		Name: role.Name, Kind: string(role.Kind), Ranks: role.Workers, Workers: role.Workers,
		Engine: string(role.Engine), Direct: role.IsDirect(), Block: role.Block, Depth: role.Depth,
		Access: string(role.Access), WorkingSet: role.Size, Files: role.Files,
		Restamped:  role.restamps(),
		Unsynced:   role.Writes > 0 && !role.IsDirect() && (role.Fsync == scenario.Never && role.FsyncEvery == 0 || r.stopping.Load() && r.Phase.Steps == nil),
		Operations: map[string]*result.Tally{},
		Timeline:   b.timeline,
		Pauses:     r.pauses(role, b, bursts, now),
	}
	out.LongestGap = b.longest.Seconds()
	for _, p := range out.Pauses { // which include the unfinished
		if p.Unfinished {
			out.LongestGap = max(out.LongestGap, p.Seconds)
		}
	}
	role.mu.Lock()
	defer role.mu.Unlock()
	out.BusiestCPU = role.busiestCPU
	active := span{from: max(r.from, role.start()), to: cmp.Or(role.ended, now)}
	seconds := max(active.to-active.from, 0).Seconds()

	var sides [2]result.Tally
	for op := range operations {
		var both result.Tally
		for side := range sides {
			both.Merge(&b.totals[op][side])
			if role.counts(op) {
				sides[side].Merge(&b.totals[op][side])
				out.Merge(&b.totals[op][side])
			}
		}
		if both.Ops > 0 || both.Bytes > 0 {
			both.Finish(seconds)
			out.Operations[op.String()] = &both
		}
	}
	out.Finish(seconds)
	if inside := overlap(active, bursts).Seconds(); inside > 0 && role.Kind != scenario.Checkpoint {
		sides[0].Finish(seconds - inside)
		sides[1].Finish(inside)
		out.OutsideBursts, out.InsideBursts = &sides[0], &sides[1]
	}

	for _, burst := range role.bursts {
		if burst.to > r.from {
			out.Bursts = append(out.Bursts, result.Burst{Start: r.offset(burst.from), Seconds: (burst.to - burst.from).Seconds(), Bytes: burst.bytes})
		}
	}
	if role.Rate > 0 {
		out.Pace = &result.Pace{IOPS: role.Rate, Missed: b.missed}
	}
	if role.P99 > 0 {
		out.Bound = &result.Bound{P99: role.P99.Seconds(), Met: out.Ops > 0 && out.Latency.P99 <= role.P99.Seconds()}
	}
	return out
}

// allBursts returns the stretches in which any role was writing a checkpoint.
func (r *recorder) allBursts(now time.Duration) (joined []span) {
	var all []span
	for _, role := range r.roles {
		role.mu.Lock()
		all = append(all, role.bursts...)
		role.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, s := range all {
		if s.unfinished {
			s.to = now
		}
		if last := len(joined) - 1; last >= 0 && s.from <= joined[last].to {
			joined[last].to = max(joined[last].to, s.to)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// overlap is the time that s shares with spans, which do not overlap each other.
func overlap(s span, spans []span) (total time.Duration) {
	for _, other := range spans {
		total += max(min(s.to, other.to)-max(s.from, other.from), 0)
	}
	return total
}

// pauses joins the overlapping pauses of a role's workers.
func (r *recorder) pauses(role *role, b *book, bursts []span, now time.Duration) []result.Pause {
	all := b.pauses
	for _, w := range role.workers {
		if since := time.Duration(w.meter.waiting.Load()); since > 0 && now-since > result.PauseThreshold {
			all = append(all, rankSpan{span{from: since, to: now, unfinished: true}, w.index})
		}
	}
	slices.SortFunc(all, func(a, b rankSpan) int { return cmp.Compare(a.from, b.from) })
	pauses := []result.Pause{}
	for len(all) > 0 {
		s, ranks := all[0].span, map[int]bool{}
		for ; len(all) > 0 && all[0].from <= s.to; all = all[1:] {
			s.to, s.unfinished = max(s.to, all[0].to), s.unfinished || all[0].unfinished
			ranks[all[0].rank] = true
		}
		pauses = append(pauses, result.Pause{
			Start: r.offset(s.from), Seconds: (s.to - s.from).Seconds(), Ranks: len(ranks),
			InBurst: overlap(s, bursts) > 0, Unfinished: s.unfinished,
		})
	}
	return pauses
}
