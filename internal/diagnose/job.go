package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// job is a recording's parts joined into one account.
type job struct {
	// total sums every part; its Lost and HostWait are replaced by the job's own, and
	// its counters by those in training, where there are any.
	total recording.Window
	facts recording.Facts
	wall  float64
	// training holds the counters of the time in which the job trained.
	training recording.Metrics
	// attempts holds the nodes that trained together, for each time that the job started.
	attempts  [][]node
	lastHosts map[int]string // by rank
	// startup is from launch to the first batch, of the earliest part, if the selection reaches back that far.
	startup *float64
	// loading counts the ranks that took batches in one attempt, and perNode the most that share one set of cores.
	loading, perNode int
}

// node is one part's totals.
type node struct {
	recording.Window
	part  recording.Part
	steps []recording.Step
	gpus  int
}

// newNode sets apart the counters of the windows that the part trained through: not start-up,
// warm-up or whatever follows the last batch, where those are known.
func newNode(part recording.Part) (n node, training recording.Metrics) {
	n.part = part
	for _, w := range part.Windows {
		w.Metrics = nil // they are most of the work, so they are added only once, below
		n.Merge(&w)
		n.steps = append(n.steps, w.Steps...)
	}
	warm := n.First
	for _, rank := range n.Ranks {
		warm = max(warm, n.First+rank.WarmUp)
	}
	for _, w := range part.Windows {
		margin := (w.End - w.Start) / 4 // a running job's newest window ends after its latest batch
		if n.Last == 0 || part.Facts.Estimated || w.Start+margin >= warm && w.End-margin <= n.Last {
			training.Merge(w.Metrics)
		} else {
			n.Metrics.Merge(w.Metrics)
		}
	}
	// The counters are preferred, but a part may have none.
	n.gpus = cmp.Or(len(training.Subjects(recording.GPUUtil)), len(part.Facts.GPUs))
	return n, training
}

func join(rec recording.Recording) *job {
	j := &job{loading: 1, lastHosts: map[int]string{}, facts: recording.Facts{
		GPUs: map[int]string{}, Loaders: map[string]recording.Loader{}, Mounts: map[string]recording.Mount{},
	}}
	var nodes []node
	for _, part := range rec.Parts {
		n, training := newNode(part)
		j.training.Merge(training)
		j.total.Merge(&n.Window)
		j.addFacts(part.Facts)
		for rank := range n.Ranks {
			j.lastHosts[rank] = part.Host
		}
		j.perNode = max(j.perNode, loadingRanks(n.Ranks))
		if n.Last > 0 {
			if j.startup == nil && n.Start <= part.Started {
				j.startup = new(n.First - part.Started)
			}
			n.First = max(n.First, n.Start)
			nodes = append(nodes, n)
		}
	}
	j.total.Lost, j.total.HostWait = nil, 0
	maps.DeleteFunc(j.total.Metrics, func(key string, _ [2]float64) bool { return j.training[key][1] > 0 })
	j.total.Metrics.Merge(j.training)

	// Parts that overlap in time are nodes of one attempt. The time between attempts is not training.
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.First, b.First) })
	for len(nodes) > 0 {
		n, last := 1, nodes[0].Last
		for ; n < len(nodes) && nodes[n].First < last; n++ {
			last = max(last, nodes[n].Last)
		}
		j.wall += last - nodes[0].First
		j.addAttempt(nodes[:n])
		nodes = nodes[n:]
	}
	maps.DeleteFunc(j.total.Lost, func(_ recording.Blame, seconds float64) bool { return seconds < 1e-6 })
	return j
}

func loadingRanks(ranks map[int]*recording.Rank) (n int) {
	for _, r := range ranks {
		if r.Batches > 0 {
			n++
		}
	}
	return n
}

// sharingCores is the most ranks on one set of cores. A launcher need not bind a host's tasks apart.
func sharingCores(nodes []node) (most int) {
	ranks := map[[2]string]int{}
	for _, n := range nodes {
		// A quota may be each task's own, as in containers.
		if f := n.part.Facts; f.Affinity != "" && f.CPUQuota == 0 {
			cores := [2]string{n.part.Host, f.Affinity}
			ranks[cores] += loadingRanks(n.Ranks)
			most = max(most, ranks[cores])
		}
	}
	return most
}

func (j *job) addFacts(f recording.Facts) {
	j.facts.ProbeLoaded = j.facts.ProbeLoaded || f.ProbeLoaded
	j.facts.SharedGPU = j.facts.SharedGPU || f.SharedGPU
	j.facts.CountedGPU = cmp.Or(j.facts.CountedGPU, f.CountedGPU)
	j.facts.Cores, j.facts.CPUQuota = cmp.Or(j.facts.Cores, f.Cores), cmp.Or(j.facts.CPUQuota, f.CPUQuota)
	j.facts.MemoryLimit = cmp.Or(j.facts.MemoryLimit, f.MemoryLimit)
	maps.Copy(j.facts.GPUs, f.GPUs)
	maps.Copy(j.facts.Loaders, f.Loaders)
	for point, m := range f.Mounts {
		known := j.facts.Mounts[point]
		m.Folder = cmp.Or(m.Folder, known.Folder)
		if m.GDS.Expect == "" || known.GDS.Expect != "" && gds.Path(known.GDS.Expect) != gds.Direct { // one node that cannot is enough
			m.GDS = known.GDS
		}
		j.facts.Mounts[point] = m
	}
	for _, gap := range f.Gaps {
		j.facts.Gap(gap)
	}
}

// addAttempt adds what nodes that ran together lost. Each step loses what its slowest node
// loses, so a node counts in so far as it was the slowest in the steps that all of them sampled.
func (j *job) addAttempt(nodes []node) {
	j.attempts, j.perNode = append(j.attempts, nodes), max(j.perNode, sharingCores(nodes))
	var ranks recording.Window
	for _, n := range nodes {
		ranks.Merge(&recording.Window{Ranks: n.Ranks})
	}
	j.loading = max(j.loading, loadingRanks(ranks.Ranks))

	weights := slowestShares(nodes)
	var data, worstData, worstSaves recording.Shares
	var wait, worstWait float64
	for i, n := range nodes {
		var own, saves recording.Shares
		for b, seconds := range n.Lost {
			if b.Cause == recording.Checkpoint {
				saves.Add(b, seconds)
			} else {
				own.Add(b, seconds)
			}
		}
		data.AddScaled(own, weights[i])
		wait, worstWait = wait+n.HostWait*weights[i], max(worstWait, n.HostWait)
		if own.Total() > worstData.Total() {
			worstData = own
		}
		if saves.Total() > worstSaves.Total() { // ranks save together
			worstSaves = saves
		}
	}
	if data.Total() < worstData.Total() { // the sample missed a rare stall
		data = worstData
	}
	j.total.Lost.AddScaled(data, 1)
	j.total.Lost.AddScaled(worstSaves, 1)
	j.total.HostWait += max(wait, worstWait)
}

// slowestShares returns, for each node, the share of its loss that came in steps where it was the slowest.
func slowestShares(nodes []node) []float64 {
	type sampled struct {
		nodes, slowest int
		most           float64
	}
	steps, own := map[int64]sampled{}, make([]map[int64]float64, len(nodes))
	loading := 0
	for i, n := range nodes {
		own[i] = map[int64]float64{}
		for _, s := range n.steps {
			own[i][s.Number] = max(own[i][s.Number], s.Lost)
		}
		if loadingRanks(n.Ranks) == 0 {
			continue
		}
		loading++
		for number, lost := range own[i] {
			s := steps[number]
			if s.nodes++; lost > s.most {
				s.slowest, s.most = i, lost
			}
			steps[number] = s
		}
	}
	shares := make([]float64, len(nodes))
	for i := range nodes {
		var all, asSlowest float64
		for number, lost := range own[i] {
			if s := steps[number]; s.nodes == loading {
				if all += lost; s.slowest == i {
					asSlowest += lost
				}
			}
		}
		if all > 0 {
			shares[i] = asSlowest / all
		}
	}
	return shares
}

// cores is how many one node's ranks have between them, or 0 if that is not known.
func (j *job) cores() float64 {
	if quota := j.facts.CPUQuota; quota > 0 {
		return min(quota, float64(j.facts.Cores))
	}
	return float64(j.facts.Cores)
}
