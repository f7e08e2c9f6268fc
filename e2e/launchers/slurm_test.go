//go:build acceptance

package launchers_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Nothing outside the site can reach these daemons, so they go without authentication.
const slurmConf = `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
PlugStackConfig=DIR/plugstack.conf
StateSaveLocation=DIR/state
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdSpoolDir=DIR/%n
SlurmdPidFile=DIR/%n.pid
NodeName=node[0-2] NodeAddr=127.0.0.1,127.0.0.1,127.0.0.1 Port=[7000-7002] CPUs=16 RealMemory=4096
PartitionName=all Nodes=ALL Default=YES
`

// newSlurm starts a controller and three nodes, each a slurmd under its own host name.
func newSlurm(t *testing.T) *site {
	s := newSite(t, "slurmctld", "slurmd", "srun")
	dir, err := os.MkdirTemp("", "slurm-") // short, since it holds sockets
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s.env = append(s.env, "SLURM_CONF="+s.write("slurm.conf", strings.ReplaceAll(slurmConf, "DIR", dir)))
	s.serve("slurmctld", "-D")
	for node := range 3 {
		name := fmt.Sprint("node", node)
		testkit.Must(t, os.Mkdir(dir+"/"+name, 0o755))
		s.serve(onHost(name, "slurmd", "-D", "-N", name)...)
	}
	testkit.Eventually(t, "the nodes to register", func() bool { return s.run("sinfo", "--noheader", "--format=%t %D").Stdout == "idle 3\n" })
	t.Cleanup(func() { // a step outlives its slurmd
		s.run("scancel", "--partition=all")
		testkit.Eventually(t, "the queue to empty", func() bool { return s.run("squeue", "--noheader").Stdout == "" })
	})
	return s
}

// await returns a batch job's exit code, as "0:0".
func (s *site) await(job string) string {
	testkit.Eventually(s.t, "the job to end", func() bool {
		time.Sleep(200 * time.Millisecond)
		return s.must("squeue", "--noheader") == ""
	})
	_, rest, _ := strings.Cut(s.must("scontrol", "show", "job", job), " ExitCode=")
	return strings.Fields(rest)[0]
}

func TestSlurmRunNamesASlowNodeAcrossARequeue(t *testing.T) {
	for name, flags := range map[string]string{"a task a node": "--ntasks-per-node=1", "a task a GPU": "--ntasks-per-node=2"} {
		t.Run(name, func(t *testing.T) {
			data, slow := dataWithASlowHost(t, "node1")
			s := newSlurm(t)
			// The first attempt would never end. The second deals the ranks to other nodes.
			script := s.write("job.sh", `#!/bin/sh
steps=1000000 layout=block
[ -z "$SLURM_RESTART_COUNT" ] || steps=60 layout=cyclic
srun --distribution=$layout gpufeed run -- "$PYTHON" `+trainer+` `+data+` $steps
`)
			job := s.must("sbatch", "--parsable", "--nodes=3", flags, "--requeue", "--open-mode=append", "--output=log", script)
			var r diagnose.Result
			testkit.Eventually(t, "the first attempt to train", func() bool {
				time.Sleep(500 * time.Millisecond)
				if live := s.run("gpufeed", "report", "--format", "json"); live.Code == 0 {
					live.JSON(t, &r)
				}
				return r.Straggler != nil && r.Steps > 100
			})
			s.must("scontrol", "requeue", job)
			if code := s.await(job); code != "0:0" {
				t.Fatalf("exit %s:\n%s", code, s.read("log"))
			}

			if runs, _ := os.ReadDir(s.path("gpufeed-runs")); len(runs) != 1 {
				t.Errorf("recordings: %v", runs)
			}
			s.run("gpufeed", "report", "--format", "json").Want(t, 0).JSON(t, &r)
			if st := r.Straggler; st == nil || !slices.Equal(st.Hosts, []string{"node1"}) || st.Cause != "storage-metadata" || st.Where != slow || r.Attempts != 2 || !r.Finished {
				t.Errorf("%d attempts, finished %v, straggler %+v", r.Attempts, r.Finished, st)
			}
			log := s.read("log")
			if n := strings.Count(log, "For the timeline"); n != 2 {
				t.Errorf("%d reports of two attempts:\n%s", n, log)
			}
			testkit.WantText(t, log, r.Answer, "3 hosts, in 2 attempts")
		})
	}
}

// submit starts a script of deploy/slurm on every node.
func (s *site) submit(script string, args ...string) (job string) {
	return s.must(append([]string{"sbatch", "--parsable", "--nodes=3", testkit.Repo("deploy", "slurm", script)}, args...)...)
}

// finish waits for such a job, and returns its exit code and log.
func (s *site) finish(job string) (code, log string) {
	code = s.await(job)
	return code, s.read("gpufeed-" + job + ".log")
}

func TestTheBatchScriptReportsAndCleansUpWhenCutShort(t *testing.T) {
	for want, cut := range map[string]func(s *site, job string){
		"interrupted": func(s *site, job string) { s.must("scancel", job) },
		"node2":       func(s *site, _ string) { s.must("kill", "-KILL", strings.TrimSpace(s.read("node2.pid"))) },
	} {
		t.Run(want, func(t *testing.T) {
			s := newSlurm(t)
			dir := s.mkdir("data")
			s.env = append(s.env, "GPUFEED="+s.write("noted", "#!/bin/sh\necho $$ >$SLURMD_NODENAME.pid\nexec gpufeed \"$@\"\n"))
			job := s.submit("storage.sbatch", dir, "bench", "--size", "16MiB", "--for", "1m", "--workers", "4")
			s.until("the ranks to write", "sh", "-c", "find data -type f -size +1k | grep -q .")
			time.Sleep(3 * time.Second)
			cut(s, job)
			code, log := s.finish(job)
			if testkit.WantText(t, strings.ToLower(log), "partial", want, "3 under srun"); code == "0:0" {
				t.Errorf("exit %s", code)
			}
			checkEmpty(t, dir)
		})
	}
}

// No container is started: this srun keeps pyxis's options for the test, and follows the mount of the binary.
const withoutPyxis = `#!/bin/bash
for arg; do
  case $arg in
  --*container-*) echo "$arg" >>pyxis-options ;;
  /usr/local/bin/gpufeed) kept+=(gpufeed) ;;
  *) kept+=("$arg") ;;
  esac
done
exec %s "${kept[@]}"
`

func TestTheBatchScriptsRunBench(t *testing.T) {
	for _, script := range []string{"storage.sbatch", "storage-pyxis.sbatch"} {
		t.Run(script, func(t *testing.T) {
			s := newSlurm(t)
			dir := s.mkdir("data")
			if strings.Contains(script, "pyxis") {
				s.write("bin/srun", fmt.Sprintf(withoutPyxis, s.must("sh", "-c", "command -v srun")))
				s.env = append(s.env, "IMAGE=train.sqsh")
				defer func() {
					testkit.WantText(t, s.read("pyxis-options"), "--container-image=train.sqsh", dir+":"+dir+","+testkit.Binary()+":/usr/local/bin/gpufeed:ro")
				}()
			}
			code, log := s.finish(s.submit(script, append([]string{"data", "bench"}, briefBench...)...))
			if testkit.WantText(t, log, "While checkpoints are written", "3 under srun, on 3 nodes"); code != "0:0" {
				t.Errorf("exit %s", code)
			}
			checkEmpty(t, dir)
		})
	}
}
