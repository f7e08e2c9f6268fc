package scratch

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
)

// lfs runs Lustre's own tool, which every client has.
func lfs(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "lfs", args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("lfs %s: %w: %s", args[0], err, strings.TrimSpace(string(exit.Stderr)))
	}
	return string(out), err
}

// SetStripe sets the Lustre layout that files in the folder inherit. Zero leaves
// a value as it is, and a count of -1 is every target.
func (f *Folder) SetStripe(ctx context.Context, count int, size int64) error {
	args := []string{"setstripe"}
	if count != 0 {
		args = append(args, "-c", strconv.Itoa(count))
	}
	if size != 0 {
		args = append(args, "-S", strconv.FormatInt(size, 10))
	}
	_, err := lfs(ctx, append(args, f.Path)...)
	return err
}

var stripeField = regexp.MustCompile(`stripe_(count|size):\s*(-?[0-9]+)`)

// Stripe reads the Lustre layout that files in the folder inherit.
func (f *Folder) Stripe(ctx context.Context) (*result.Stripe, error) {
	out, err := lfs(ctx, "getstripe", "-d", f.Path)
	if err != nil {
		return nil, err
	}
	stripe := &result.Stripe{Layout: strings.Join(strings.Fields(out), " ")}
	// A composite layout has a count and a size for each range of a file.
	if fields := stripeField.FindAllStringSubmatch(out, -1); len(fields) == 2 {
		for _, field := range fields {
			if n, _ := strconv.ParseInt(field[2], 10, 64); field[1] == "count" {
				stripe.Count = int(n)
			} else {
				stripe.Size = n
			}
		}
	}
	return stripe, nil
}

func (f *Folder) lustreQuotas(ctx context.Context) (limits []allowance) {
	for _, o := range f.owners() {
		out, err := lfs(ctx, "quota", "-q", o.lfsFlag, strconv.Itoa(o.id), f.Path)
		// PATH kbytes quota limit grace files quota limit grace, wrapped after a long path
		_, figures, found := strings.Cut(out, f.Path)
		fields := strings.Fields(figures)
		if err != nil || !found || len(fields) < 7 {
			continue
		}
		number := func(i int) uint64 {
			n, _ := strconv.ParseUint(strings.Trim(fields[i], "*[]"), 10, 64)
			return n
		}
		q := quota{space: number(0) << 10, softSpace: number(1), hardSpace: number(2), files: number(4), softFiles: number(5), hardFiles: number(6)}
		limits = append(limits, q.allowance(o.whose))
	}
	return limits
}
