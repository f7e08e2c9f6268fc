package agent

import (
	"cmp"
	"context"
	"os/exec"
	"os/user"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
)

// A job is named by what only root can arrange: its control group, or a slurmstepd above it.
// The environment would be easier, but anyone can set SLURM_JOB_ID.
var (
	slurmGroup = regexp.MustCompile(`/(?:slurm[^/]*/uid_\d+|[^/]*slurmstepd\.scope)/job_(\d+)(?:/|$)`)
	podGroup   = regexp.MustCompile(`(?:kubepods|^/\.\.)\S*?[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})\b`)
	stepDaemon = regexp.MustCompile(`^slurmstepd: \[(\d+)\.`)
	// A user may make any group inside these.
	delegated = regexp.MustCompile(`/(?:user\.slice|user@|docker[-/]|libpod|lxc).*`)
)

// scheduled returns the Slurm job and the pod's UID that a cgroup file names.
func scheduled(cgroups string) (slurm, pod string) {
	for line := range strings.Lines(cgroups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		path := delegated.ReplaceAllString(fields[len(fields)-1], "")
		// The outermost name wins: a job may make groups inside its own.
		job, inPod := slurmGroup.FindStringSubmatchIndex(path), podGroup.FindStringSubmatchIndex(path)
		switch {
		case job != nil && (inPod == nil || job[2] < inPod[2]):
			return path[job[2]:job[3]], ""
		case inPod != nil:
			return "", strings.ReplaceAll(path[inPod[2]:inPod[3]], "_", "-")
		}
	}
	return "", ""
}

// identify names the job that a process is at the top of.
func identify(root host.Root, top *family.Process) history.Labels {
	owner := top.Owner()
	labels := history.Labels{UID: owner.UID}
	slurm, pod := scheduled(owner.Cgroups)
	for p := top.Parent; p != nil && slurm == "" && pod == ""; p = p.Parent {
		if p.Name != "slurmstepd" || p.Owner().UID != 0 {
			continue
		}
		if m := stepDaemon.FindStringSubmatch(strings.Join(p.Args(), " ")); m != nil {
			slurm = m[1]
		}
	}
	switch {
	case slurm != "":
		labels.Workload, labels.HPCJob = "slurm-"+slurm, slurm
	case pod != "":
		labels.Workload = "pod-" + pod
		if labels.Namespace, labels.Pod = podName(root, pod); labels.Pod != "" {
			labels.Workload = labels.Namespace + "/" + labels.Pod
		}
	default:
		words := strings.Fields(top.Describe())
		// The @ keeps a script from passing for a scheduler's job.
		labels.Workload = label(cmp.Or(append(words[max(len(words)-1, 0):], "job")...)) + "@" + strconv.Itoa(top.PID)
	}
	return labels
}

// podName reads the kubelet's log folders, NAMESPACE_NAME_UID, which needs no access to the API.
func podName(root host.Root, uid string) (namespace, name string) {
	for _, folder := range root.Names("var/log/pods") {
		if f := strings.Split(folder, "_"); len(f) == 3 && f[2] == uid {
			return label(f[0]), label(f[1])
		}
	}
	return "", ""
}

// userNames remembers look-ups, failed ones too, so that a job's label never changes.
type userNames map[int]string

func (n userNames) of(uid int) string {
	if n[uid] == "" {
		if len(n) >= 1024 {
			clear(n)
		}
		n[uid] = label(userName(strconv.Itoa(uid)))
	}
	return n[uid]
}

// userName asks getent for users who are not in the password file: a cluster keeps them in LDAP, which Go cannot reach without cgo.
func userName(uid string) string {
	if u, err := user.LookupId(uid); err == nil {
		return u.Username
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	entry, _ := exec.CommandContext(ctx, "getent", "passwd", uid).Output()
	name, _, _ := strings.Cut(string(entry), ":")
	return cmp.Or(name, uid)
}

// label makes a user's text fit to be a label's value.
func label(s string) string {
	const longest = 253 // a pod's name
	return strings.ToValidUTF8(s[:min(len(s), longest)], "?")
}
