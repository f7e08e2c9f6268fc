package jobfile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/text"
)

const (
	maxJobs     = 1024
	maxIncludes = 64
)

// job is a section, with what the [global] sections above it had set. Reading
// an option uses it up, so those that remain are the ones not understood.
type job struct {
	name    string
	options map[string]option
	errs    []error
}

type option struct {
	key, value string // the key as it was written
	line       int
	file       string // if it was included
	global     bool
}

func (o option) place() string {
	return strings.TrimSpace(fmt.Sprintf("%s line %d", o.file, o.line))
}

type iniParser struct {
	getenv   func(string) (string, bool)
	global   map[string]option
	current  map[string]option
	inGlobal bool
	jobs     []*job
	includes int
}

// parseINI reads the syntax that fio jobs and gdsio configs share.
func parseINI(source []byte, dir string, getenv func(string) (string, bool)) ([]*job, error) {
	p := &iniParser{getenv: getenv, global: map[string]option{}}
	if err := p.parse(string(source), dir, ""); err != nil {
		return nil, err
	}
	if len(p.jobs) == 0 {
		return nil, errors.New("it has no job: add a section besides [global]")
	}
	return p.jobs, nil
}

func (p *iniParser) parse(source, dir, file string) error {
	for i, line := range strings.Split(source, "\n") {
		o := option{line: i + 1, file: file, global: p.inGlobal}
		if comment := strings.IndexAny(line, ";#"); comment >= 0 {
			line = line[:comment]
		}
		if err := p.line(strings.TrimSpace(line), dir, o); err != nil {
			return fmt.Errorf("%s: %w", o.place(), err)
		}
	}
	return nil
}

func (p *iniParser) line(line, dir string, o option) (err error) {
	switch {
	case line == "":
		return nil
	case line[0] == '[' && line[len(line)-1] == ']':
		return p.section(strings.TrimSpace(line[1 : len(line)-1]))
	case p.current == nil:
		return fmt.Errorf("%q comes before the first [section]", line)
	case strings.HasPrefix(line, "include "):
		return p.include(strings.TrimSpace(line[len("include "):]), dir)
	}
	key, value, _ := strings.Cut(line, "=")
	o.key = strings.ToLower(strings.TrimSpace(key))
	if o.value, err = p.expand(strings.TrimSpace(value)); err != nil {
		return fmt.Errorf("%s: %w", o.key, err)
	}
	p.current[canonical(o.key)] = o
	return nil
}

// canonical gives an option that has several names one of them.
func canonical(key string) string {
	if name, ok := map[string]string{
		"readwrite": "rw", "blocksize": "bs", "io_limit": "io_size", "nr_files": "nrfiles", "timeout": "runtime",
		"wait_for_previous": "stonewall", "ba": "blockalign", "fileoffset": "offset",
	}[key]; ok {
		return name
	}
	return key
}

func (p *iniParser) section(name string) error {
	if p.inGlobal = strings.EqualFold(name, "global"); p.inGlobal {
		p.current = p.global
		return nil
	}
	if len(p.jobs) == maxJobs || len(p.global) > maxJobs {
		return fmt.Errorf("a file holds at most %d jobs, and as many options", maxJobs)
	}
	p.current = maps.Clone(p.global)
	p.jobs = append(p.jobs, &job{name: name, options: p.current})
	return nil
}

func (p *iniParser) include(name, dir string) error {
	if p.includes++; p.includes > maxIncludes {
		return fmt.Errorf("more than %d includes; does a file include itself?", maxIncludes)
	}
	path := name
	if !filepath.IsAbs(name) {
		path = filepath.Join(dir, name)
	}
	source, err := text.ReadFile(path, sizeLimit)
	if err != nil {
		return err
	}
	return p.parse(string(source), filepath.Dir(path), name)
}

var variable = regexp.MustCompile(`\$\{(\w+)\}|^\$([A-Z_][A-Z0-9_]*)|\$(ncpus|pagesize|mb_memory)`)

// expand fills in ${VAR} as fio does, a leading $VAR as gdsio does, and fio's
// keywords. An unset variable is an error, where fio would go on with nothing.
func (p *iniParser) expand(value string) (expanded string, err error) {
	expanded = variable.ReplaceAllStringFunc(value, func(match string) string {
		switch name := strings.Trim(match, "${}"); name {
		case "ncpus":
			return strconv.Itoa(runtime.NumCPU())
		case "pagesize":
			return strconv.Itoa(os.Getpagesize())
		case "mb_memory":
			return strconv.Itoa(int(host.Live.Pairs("proc/meminfo")["MemTotal"]) >> 20)
		default:
			set, ok := p.getenv(name)
			if !ok {
				err = fmt.Errorf("the environment variable %s is not set", name)
			}
			return set
		}
	})
	return expanded, err
}

// take uses up an option, and passes its value to use if it was given.
func (j *job) take(key string, use func(value string) error) {
	o, given := j.options[key]
	if !given {
		return
	}
	delete(j.options, key)
	if err := use(o.value); err != nil {
		j.errs = append(j.errs, fmt.Errorf("%s: %s: %w", o.place(), strings.TrimSuffix(o.key+"="+o.value, "="), err))
	}
}

// get returns an option's parsed value, or the fallback if it is absent or wrong.
func get[T any](j *job, key string, fallback T, parse func(string) (T, error)) T {
	j.take(key, func(value string) error {
		parsed, err := parse(value)
		if err == nil {
			fallback = parsed
		}
		return err
	})
	return fallback
}

func (j *job) text(key string) string {
	return get(j, key, "", func(s string) (string, error) { return s, nil })
}

func (j *job) word(key, fallback string, known ...string) string {
	return get(j, key, fallback, func(s string) (string, error) {
		if s = strings.ToLower(s); !slices.Contains(known, s) {
			return "", fmt.Errorf("gpufeed supports only %s", text.List("and", known...))
		}
		return s, nil
	})
}

// flag reads a switch, which is on when it stands alone.
func (j *job) flag(key string, fallback bool) bool {
	return get(j, key, fallback, func(s string) (bool, error) {
		if s != "" && s != "0" && s != "1" {
			return false, errors.New("write 0 or 1")
		}
		return s != "0", nil
	})
}

func (j *job) count(key string, fallback, least int) int {
	return get(j, key, fallback, func(s string) (int, error) {
		n, err := strconv.ParseUint(s, 10, 31)
		if err != nil || int(n) < least {
			return 0, fmt.Errorf("write a whole number, %d or more", least)
		}
		return int(n), nil
	})
}

// ignore uses up options that do not change what the storage is asked to do.
func (j *job) ignore(keys string) {
	for key := range strings.FieldsSeq(keys) {
		delete(j.options, key)
	}
}

func (j *job) fail(format string, args ...any) {
	j.errs = append(j.errs, fmt.Errorf("job %s: %s", j.name, fmt.Sprintf(format, args...)))
}

var errUnsupported = errors.New("gpufeed does not support this, and ignoring it could change the result; remove it to run without")

// problems lists what is wrong with the jobs, and every option that was not
// used, each once however many jobs inherited it.
func problems(jobs []*job) error {
	var errs []error
	seen := map[string]bool{}
	for _, j := range jobs {
		for _, key := range slices.Sorted(maps.Keys(j.options)) {
			j.take(key, func(string) error { return errUnsupported })
		}
		for _, err := range j.errs {
			if !seen[err.Error()] && len(errs) < 20 {
				seen[err.Error()], errs = true, append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}
