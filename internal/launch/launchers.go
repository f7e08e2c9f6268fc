package launch

import (
	"path/filepath"
	"slices"
	"strings"
)

// OutOfReach says how to put gpufeed inside a command that hands its work to a
// daemon, a container or another host. verb is the gpufeed command, such as
// "run". It returns "" for a command whose work gpufeed can see.
func OutOfReach(verb string, args []string) string {
	inner := "gpufeed " + verb + " -- python train.py"
	switch name := filepath.Base(args[0]); name {
	case "srun", "sbatch", "salloc", "jsrun", "ssh", "pdsh":
		return name + " starts the job where gpufeed cannot see it. Put gpufeed inside: " + name + " ... " + inner
	case "docker", "podman", "nerdctl":
		return name + " starts the job where gpufeed cannot see it. Put gpufeed inside: " + name +
			` run -v "$(command -v gpufeed)":/usr/local/bin/gpufeed:ro ... IMAGE ` + inner
	case "kubectl":
		return "kubectl starts the job where gpufeed cannot see it. Add gpufeed to the image and make the pod's command: " + inner
	}
	return ""
}

// Describe names a command by its program and script alone, because the other
// arguments may hold secrets.
func Describe(args []string) string {
	words := []string{filepath.Base(args[0])}
	for i, arg := range args[1:] {
		if slices.Contains([]string{".py", ".sh"}, filepath.Ext(arg)) && !strings.ContainsAny(arg, "=\n") {
			return strings.Join(append(words, filepath.Base(arg)), " ")
		}
		if args[i] == "-m" && len(words) == 1 && strings.HasPrefix(words[0], "python") {
			words = append(words, "-m", arg)
		}
	}
	return strings.Join(words, " ")
}
