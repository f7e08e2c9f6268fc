package result

// Steps is how an emulated training loop spent its time, after its first round.
type Steps struct {
	GPUs            int     `json:"gpus"`
	Steps           int     `json:"steps"`
	Seconds         float64 `json:"seconds"`
	DataWaitSeconds float64 `json:"data_wait_seconds"`
	// OwnWaitSeconds leaves out waiting for other ranks. In a cluster it is the worst rank's.
	OwnWaitSeconds    float64 `json:"own_wait_seconds,omitempty"`
	Checkpoints       int     `json:"checkpoints"`
	CheckpointSeconds float64 `json:"checkpoint_seconds"`
	// OverheadSeconds replays what a recorded job lost to other things than storage.
	OverheadSeconds float64 `json:"overhead_seconds,omitempty"`
	// Utilisation is the share of the time that was compute.
	Utilisation float64 `json:"utilisation"`
	// WithoutCheckpoints leaves their stalls out of the time, as MLPerf Storage does.
	WithoutCheckpoints float64 `json:"utilisation_without_checkpoints"`
	// Partial trials ended before a whole cycle of steps and its checkpoint.
	Partial bool `json:"partial,omitempty"`
}

// Train is the outcome of the trials of emulated training.
type Train struct {
	Workload string  `json:"workload"`
	Target   float64 `json:"target_utilisation"`
	// GPUs, over all ranks, is the number asked for, or else the most that met the target (the fewest if none did).
	GPUs        int     `json:"gpus"`
	Utilisation float64 `json:"utilisation"`
	// GPUsFed is the answer of a search. AtLeast marks one that ended with none starved.
	GPUsFed *int `json:"gpus_fed,omitempty"`
	AtLeast bool `json:"at_least,omitempty"`

	// The demand of one GPU, before any scaling.
	BytesPerSecond         float64 `json:"bytes_per_second_per_gpu"`
	StepSeconds            float64 `json:"step_seconds"`
	BatchBytes             int64   `json:"batch_bytes"`
	Readers                int     `json:"readers_per_gpu"`
	CheckpointBytes        int64   `json:"checkpoint_bytes_per_gpu,omitempty"`
	CheckpointEverySeconds float64 `json:"checkpoint_every_seconds,omitempty"`
	// Scale is how far a step's bytes and time were shrunk.
	Scale float64 `json:"scale"`
}

// Job is a real training job, run quiet and then under checkpoint load.
type Job struct {
	Command string  `json:"command"`
	Quiet   *JobRun `json:"quiet,omitempty"`
	Loaded  *JobRun `json:"loaded,omitempty"`
	// Retained is loaded over quiet throughput, which is also the share of MFU retained.
	Retained *float64 `json:"throughput_retained_ratio,omitempty"`
}

// JobRun is one profile of the job.
type JobRun struct {
	Steps          int     `json:"steps"`
	Seconds        float64 `json:"seconds"`
	StepsPerSecond float64 `json:"steps_per_second"`
	LostRatio      float64 `json:"lost_ratio"`
	Verdict        string  `json:"verdict"`
	FLOPS          float64 `json:"flops_per_second,omitempty"`
	MFU            float64 `json:"mfu,omitempty"`
}
