package agent

import (
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/version"
)

// exporter serves a snapshot as metrics. It reads nothing else, so a scrape cannot block.
type exporter struct{ snapshot func() Snapshot }

// Describe sends nothing: which metrics exist depends on what the node can measure.
func (exporter) Describe(chan<- *prometheus.Desc) {}

func (e exporter) Collect(out chan<- prometheus.Metric) {
	s, m := e.snapshot(), series{out: out, descs: map[string]*prometheus.Desc{}}
	m.with("version", version.String()).put("build_info", 1, "The agent's version.")
	m.put("skipped_jobs", float64(s.SkippedJobs), "Running jobs that are not watched, because of --max-jobs.")
	for _, c := range s.Collectors {
		m.with("collector", c.Name).collector(c)
	}
	for _, j := range s.Jobs {
		if !j.brief {
			m.of(j.Labels).job(j)
		}
	}
	for _, g := range s.GPUs {
		m.with("gpu", strconv.Itoa(g.Index), "UUID", g.UUID, "modelName", g.Model, "pci_bus_id", dcgmBusID(g.BusID), "hostname", label(s.Host)).gpu(g)
	}
	for _, v := range s.Mounts {
		m.with("mount", v.Point, "device", v.Device, "fstype", v.Type).mount(v)
	}
	for _, d := range s.Drains {
		of := m.with("user", d.User, "spool", d.Spool)
		of.put("checkpoint_undrained_bytes", float64(d.Bytes), "Bytes that gpufeed.save has staged and not yet written.")
		of.put("checkpoint_undrained_age_seconds", d.Age, "Age of the oldest save that is not yet committed.")
		of.put("checkpoint_failed_saves", float64(d.Failed), "Staged saves whose writes keep failing.")
	}
	m.sum("node_iowait_seconds_total", s.host, recording.CPUIOWait, "", "Time in iowait, averaged over all cores.")
	for resource, metric := range map[string]recording.Metric{"cpu": recording.PressureCPU, "io": recording.PressureIO, "memory": recording.PressureMemory} {
		m.with("resource", resource).sum("node_pressure_seconds_total", s.host, metric, "", "Time in which some task waited for the resource.")
	}
}

func (m series) collector(c Collector) {
	m.put("collector_success", flag(c.OK), "Whether the collector's last finished run succeeded.")
	m.put("collector_stale", flag(c.Stale), "Whether the collector has missed several turns, by failing or hanging.")
	m.put("collector_age_seconds", c.Age, "Time since the collector last succeeded.")
	m.put("collector_duration_seconds", c.Duration, "How long the collector's last finished run took.")
}

func (m series) job(j Job) {
	t := j.totals
	m.put("job_observed_seconds_total", t.observed, "Training time that could be judged: what lost time is a share of.")
	m.put("job_loader_wait_seconds_total", t.loaderWait, "Time that the host waited for batches, even if queued GPU work hid it.")
	for _, cause := range recording.Causes() { // all from the start, or rate() would miss a cause's first rise
		m.with("cause", string(cause)).put("job_lost_seconds_total", t.lost[cause], "Time that the job lost to data and checkpoints.")
	}
	if !j.Estimated || t.saves > 0 {
		m.put("job_checkpoints_total", t.saves, "Saves that the job's ranks made. Only for jobs under gpufeed run.")
	}
	for metric, about := range map[recording.Metric][2]string{
		recording.JobRead:      {"job_read_bytes_total", "Bytes that the job's read calls returned, from any file system, cache or pipe."},
		recording.JobWrite:     {"job_written_bytes_total", "Bytes that the job's write calls took, to any file system or pipe."},
		recording.JobDiskRead:  {"job_storage_read_bytes_total", "Bytes that the kernel fetched from storage for the job."},
		recording.JobDiskWrite: {"job_storage_written_bytes_total", "Bytes that the job left for the kernel to write to storage."},
	} {
		if bytes, ok := t.io[metric]; ok {
			m.put(about[0], bytes, about[1])
		}
	}
	if j.Ended {
		return
	}
	m.put("job_ranks", float64(j.Ranks), "The job's training processes on this node.")
	m.put("job_estimated", flag(j.Estimated), "1 if the job's figures are estimated from outside, 0 if gpufeed run times them.")
	m.put("job_stale", flag(j.Stale), "Whether /proc has stopped answering for the job.")
	m.maybe("job_lost_ratio", j.LostRatio, "Share of the sliding window that the job lost.")
	m.with("verdict", j.Verdict, "mount", j.mount()).put("job_verdict_info", 1, "The diagnosis of the sliding window: a cause, none or unknown.")
	if j.CuFileFallback {
		m.put("job_cufile_fallback", 1, "Present once the job's cuFile log has announced compatibility mode.")
	}
}

func (m series) gpu(g GPU) {
	index := strconv.Itoa(g.Index)
	m.maybe("gpu_utilization_ratio", g.Util, "GPU_UTIL: time with any kernel running, even one that only spins.")
	m.maybe("gpu_sm_active_ratio", g.SMActive, "Share of the multiprocessors that were active.")
	m.sum("gpu_sm_active_seconds_total", g.total, recording.GPUSMActive, index, "SM activity, summed over time.")
	m.sum("gpu_pcie_received_bytes_total", g.total, recording.GPUPCIeIn, index, "Bytes into the GPU over PCIe.")
	m.sum("gpu_pcie_sent_bytes_total", g.total, recording.GPUPCIeOut, index, "Bytes out of the GPU over PCIe.")
	for _, labels := range g.jobs {
		m.of(labels).put("gpu_job_info", 1, "Which job uses which GPU.")
	}
}

func (m series) mount(v Mount) {
	m.maybe("mount_probe_seconds", v.ProbeSeconds, "How long the mount took over the last statfs, if that succeeded.")
	m.put("mount_unanswered_seconds", v.Unanswered, "How long a statfs has now gone unanswered.")
	for metric, about := range map[recording.Metric][2]string{
		recording.MountRead:       {"mount_read_bytes_total", "Bytes that this node read from the mount's disk or servers."},
		recording.MountWrite:      {"mount_written_bytes_total", "Bytes that this node wrote to the mount's disk or servers."},
		recording.MountReads:      {"mount_reads_total", "Read requests."},
		recording.MountReadTime:   {"mount_read_seconds_total", "Time that read requests took."},
		recording.MountLookups:    {"mount_metadata_calls_total", "Metadata requests, on NFS and Lustre."},
		recording.MountLookupTime: {"mount_metadata_seconds_total", "Time that metadata requests took."},
		recording.MountTimeouts:   {"mount_timeouts_total", "Requests that timed out, on NFS."},
	} {
		m.sum(about[0], v.total, metric, v.Point, about[1])
	}
}

// series writes metrics that share some labels.
type series struct {
	out           chan<- prometheus.Metric
	descs         map[string]*prometheus.Desc
	names, values []string
}

func (m series) with(pairs ...string) series {
	m.names, m.values = slices.Clone(m.names), slices.Clone(m.values)
	for pair := range slices.Chunk(pairs, 2) {
		m.names, m.values = append(m.names, pair[0]), append(m.values, pair[1])
	}
	return m
}

// of adds a job's labels. Prometheus keeps "job" for itself; the last three are dcgm-exporter's.
func (m series) of(l history.Labels) series {
	return m.with("workload", l.Workload, "user", l.User, "hpc_job", l.HPCJob, "namespace", l.Namespace, "pod", l.Pod)
}

// put writes a counter if the name ends in _total, and otherwise a gauge.
func (m series) put(name string, value float64, help string) {
	if m.descs[name] == nil {
		m.descs[name] = prometheus.NewDesc("gpufeed_"+name, help, m.names, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	metric, err := prometheus.NewConstMetric(m.descs[name], kind, value, m.values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(m.descs[name], err)
	}
	m.out <- metric
}

func (m series) maybe(name string, value *float64, help string) {
	if value != nil {
		m.put(name, *value, help)
	}
}

func (m series) sum(name string, total recording.Metrics, metric recording.Metric, subject, help string) {
	if _, ever := total.Get(metric, subject); ever {
		m.put(name, total.Sum(metric, subject), help)
	}
}

func flag(set bool) float64 { return map[bool]float64{true: 1}[set] }

// dcgmBusID spells a PCI address as dcgm-exporter does: 00000000:3B:00.0.
func dcgmBusID(id string) string {
	if len(id) == len("0000:3b:00.0") {
		id = "0000" + id
	}
	return strings.ToUpper(id)
}
