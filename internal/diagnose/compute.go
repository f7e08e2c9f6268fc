package diagnose

import (
	"fmt"
	"math"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

const lessWork = "decode or resize ahead of time, or move augmentation to the GPU"

// coresNeeded is what one rank's loader needs to keep up.
func (q *inquiry) coresNeeded() int {
	return q.workersNeeded(q.loader.Work.Of(recording.Preprocessing))
}

func coreCount(n float64) string {
	if n == 1 {
		return "1 core"
	}
	return units.Digits(n) + " cores"
}

func (q *inquiry) preprocessing() {
	q.summary = fmt.Sprintf("preparing batches on the CPU (%s a batch", units.Seconds(q.perBatch(q.loader.Work.Of(q.Cause))))
	if q.settings.Torch {
		q.summary += ", " + units.Plural(q.settings.Workers, "worker")
	}
	q.summary += ")"
	cores, needed := q.coresEach(), q.coresNeeded()
	q.fact("keeping up takes about %s a rank", units.Plural(needed, "core"))
	if cores > 0 {
		q.fact("each rank has %s", units.Digits(cores))
	}
	switch fit := int(cores); {
	case needed <= q.settings.Workers && q.loader.Work.Top().Cause != q.Cause:
		q.next = fmt.Sprintf("fix %s first: without it, there are workers enough for this", q.loader.Work.Top().Cause)
	case cores == 0 || needed <= fit:
		q.next = q.moreWorkers()
	case q.settings.Torch && q.settings.Workers < fit:
		q.next = fmt.Sprintf("raise num_workers from %d to %d, which is all the cores there are", q.settings.Workers, fit)
		q.Advice = fmt.Sprintf("For the rest, ask for %d cores a rank, or %s.", needed+1, lessWork)
	default:
		q.next = fmt.Sprintf("ask for %d cores a rank and as many workers, or %s", needed+1, lessWork)
	}
}

func (q *inquiry) contention() {
	cores, needed := q.coresEach(), q.coresNeeded()+1
	q.summary = "fetchers waiting for a core"
	if cores > 0 {
		q.summary += fmt.Sprintf(" (%s on %s)", units.Plural(q.settings.Workers*q.perNode, "worker"), coreCount(q.cores()))
		q.fact("the job may use %s", units.Plural(q.facts.Cores, "core"))
	}
	if q.facts.CPUQuota > 0 {
		q.fact("its cgroup allows %s", coreCount(q.facts.CPUQuota))
	}
	q.corroborate(recording.JobThrottled, "", 0, "that quota ran out in %s of its periods", units.Percent)
	q.corroborate(recording.CPUBusy, "", 0, "the host's CPUs are %s busy", units.Percent)
	q.corroborate(recording.PressureCPU, "", 0, "CPU pressure is %s", units.Percent)

	switch throttled, _ := q.total.Metrics.Get(recording.JobThrottled, ""); {
	case throttled > 0.1:
		q.next = fmt.Sprintf("raise the CPU limit from %s to %s", units.Digits(q.facts.CPUQuota), units.Plural(max(needed*q.perNode, int(q.facts.CPUQuota)+1), "core"))
	case cores > 0 && float64(needed) > cores:
		q.next = fmt.Sprintf("give each rank %d cores (check --cpus-per-task and any CPU binding)", needed)
	case cores > 0 && float64(q.settings.Workers) > cores:
		q.next = fmt.Sprintf("lower num_workers from %d to %d", q.settings.Workers, int(math.Max(cores-1, 1)))
	default:
		q.next = "find what else runs on the job's cores, and keep libraries from starting threads in each worker (OMP_NUM_THREADS=1)"
		return
	}
	if cores > 0 && float64(q.settings.Workers) > cores {
		q.Advice = "Workers beyond the number of cores only take turns."
	}
}

func (q *inquiry) memory() {
	q.summary, q.next = "fetchers swapping or reclaiming memory", "give the job more memory"
	if limit := q.facts.MemoryLimit; limit > 0 {
		q.summary += fmt.Sprintf(" (the limit is %s)", units.BinaryBytes(limit))
		q.next = fmt.Sprintf("raise the memory limit above %s", units.BinaryBytes(limit))
	}
	q.corroborate(recording.JobMemory, "", 1, "the job uses %s", units.BinaryBytes)
	q.corroborate(recording.SwapIn, "", 1, "the host reads %s from swap", units.Rate)
	q.corroborate(recording.PressureMemory, "", 0, "memory pressure is %s", units.Percent)
	q.Advice = "Or use less: fewer workers, a lower prefetch_factor, and arrays in place of Python lists, which every worker ends up copying."
}

func (q *inquiry) startup() {
	epochs := max(q.loader.Epochs/int64(q.loading)-1, 1)
	each := units.Seconds(q.LostSeconds / float64(epochs))
	q.summary = fmt.Sprintf("restarting the loader's workers (%s an epoch)", each)
	q.fact("%s started again for each of %s, losing %s a time", units.Plural(q.settings.Workers, "worker"), units.Plural(epochs, "epoch"), each)
	q.next, q.Change = "set persistent_workers=True, and build the DataLoader once", []string{"DataLoader(..., persistent_workers=True)"}
	if q.settings.Persistent {
		q.next, q.Change = "build the DataLoader once, outside the epoch loop, and make its epochs longer", nil
	}
}

func (q *inquiry) handoff() {
	each := units.Seconds(q.loader.Lost.Of(q.Cause) / float64(max(q.loader.Batches, 1)))
	q.summary = fmt.Sprintf("receiving finished batches from the workers (%s a batch)", each)
	q.fact("%s a batch passed between a worker finishing it and the training thread having it", each)
	q.next = "make each batch fewer, larger tensors"
	q.Advice = "Each tensor costs a round trip to its worker, and all else (lists, bytes, strings) is pickled through a pipe. Send images as uint8 and convert them on the GPU."
	if !q.settings.PinMemory && len(q.facts.GPUs) > 0 {
		q.Advice = "If that is not enough, " + q.next + ". " + q.Advice
		q.next, q.Change = "set pin_memory=True, which moves the receiving to a thread of its own", []string{"DataLoader(..., pin_memory=True)"}
	}
}

func (q *inquiry) hostToDevice() {
	c := q.total.Copies
	q.summary = "copying batches to the GPU"
	var batches int64
	var lost float64
	for _, rank := range q.total.Ranks {
		batches, lost = batches+rank.Batches, lost+rank.Lost.Of(q.Cause)
	}
	if c.Bytes > 0 && lost > 0 {
		detail := fmt.Sprintf("%s a batch at %s", units.Bytes(c.Bytes/float64(max(batches, 1))), units.Rate(c.Bytes/lost))
		q.summary += " (" + detail + ")"
		q.fact("%s, %s of it from pageable memory", detail, units.Percent(c.PageableBytes/c.Bytes))
	}
	q.next = "copy the next batch on a side stream while this one computes"
	q.Advice = "Sending uint8 and converting on the GPU makes the copy smaller."
	if c.PageableBytes > c.Bytes/2 {
		q.next, q.Change = "set pin_memory=True and copy with non_blocking=True", []string{"DataLoader(..., pin_memory=True)", "batch.to(device, non_blocking=True)"}
	}
}

func (q *inquiry) other() {
	q.summary = "fetchers sleeping, on a lock, or unexplained"
	q.next = "look for sleeps, retries and locks in the dataset (py-spy dump shows where a worker stands)"
	q.Advice = fmt.Sprintf("If the wait cannot go, %s.", q.moreWorkers())
}
