package agent

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

const podUID = "0f8fad5b-d9cb-469f-a165-70867728950e"

func TestControlGroupsNameJobsAndPods(t *testing.T) {
	const systemdUID = "0f8fad5b_d9cb_469f_a165_70867728950e"
	for cgroups, want := range map[string]string{
		"0::" + slurmJob: "42",
		"0::/system.slice/n17_slurmstepd.scope/job_42/step_batch":     "42",
		"12:pids:/\n4:cpuset:/slurm/uid_1000/job_42/step_0\n0::/init": "42",

		"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" + systemdUID + ".slice/cri-containerd-1.scope": podUID,
		"0::/kubepods.slice/kubepods-pod" + systemdUID + ".slice/docker-1.scope":                                            podUID,
		"3:memory:/kubepods/besteffort/pod" + podUID + "/1":                                                                 podUID,
		"0::/../../kubepods-burstable-pod" + systemdUID + ".slice/crio-1.scope":                                             podUID, // from another pod

		// Groups that a user can make name nothing.
		"0::/user.slice/user-7.slice/user@7.service/app.slice/slurmstepd.scope/job_42": "",
		"0::/system.slice/docker-1.scope/kubepods/pod" + podUID:                        "",
		"0::/kubepods/pod" + podUID + "/1/slurmstepd.scope/job_42":                     podUID,
		"0::" + slurmJob + "/kubepods/pod" + podUID:                                    "42",
		"0::" + slurmJob + "/slurmstepd.scope/job_43":                                  "42",
		"": "",
	} {
		if slurm, pod := scheduled(cgroups); slurm+pod != want {
			t.Errorf("%q gives %q and %q, want %q", cgroups, slurm, pod, want)
		}
	}
}

func TestJobsAreNamedByWhatOnlyRootCanArrange(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const train = "python train.py --token secret"
		n.Write("var/log/pods/research_llama-0_"+podUID+"/main/0.log", "")
		n.Start(
			process{PID: first, Parent: 1, Command: train, Cgroup: slurmJob},
			process{PID: first + 1, Parent: 1, Command: train, Cgroup: slurmJob},
			process{PID: first + 2, Parent: 1, Command: train, Cgroup: "/kubepods/pod" + podUID},
			process{PID: first + 3, Parent: 1, Command: "slurmstepd: [77.0]", Name: "slurmstepd"},
			process{PID: first + 4, Parent: first + 3, Command: train},
			process{PID: first + 5, Parent: 1, UID: 7, Command: "slurmstepd: [42.0]", Name: "slurmstepd"},
			process{PID: first + 6, Parent: first + 5, UID: 7, Command: train, Env: "SLURM_JOB_ID=42"},
			process{PID: first + 7, Parent: 1, Command: "python \xff\"train.py"},
		)
		n.wait(20 * time.Second)
		n.want(2, 2, "job_ranks", `hpc_job="42"`)
		n.want(1, 1, "job_ranks", `namespace="research",pod="llama-0"`, `workload="research/llama-0"`)
		n.want(1, 1, "job_ranks", `workload="slurm-77"`)
		n.want(1, 1, "job_ranks", `workload="train.py@5000006"`)
		n.want(1, 1, "job_ranks", `workload="?\"train.py@5000007"`)
		n.wantNone("secret")
	})
}

func TestUsersOutsideThePasswordFileAreNamed(t *testing.T) {
	dir := testkit.Tree(t, map[string]string{"getent": "#!/bin/sh\n[ $2 = 1900001 ] && echo 'ldap-user:*:1900001:1::/:'\n"})
	testkit.Must(t, os.Chmod(filepath.Join(dir, "getent"), 0o755))
	t.Setenv("PATH", dir)
	testkit.Eventually(t, "the name", func() bool { return userName("1900001") == "ldap-user" })
	if got := userName("1900002"); got != "1900002" {
		t.Errorf("got %q for an unknown user", got)
	}
}
