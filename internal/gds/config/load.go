package config

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/host"
)

const prefix = "CUFILE_"

// Load reads the configuration that a process with this environment would get.
func Load(root host.Root, environ []string) Config {
	c := Config{Env: map[string]string{}}
	for _, pair := range environ {
		if name, value, _ := strings.Cut(pair, "="); strings.HasPrefix(name, prefix) {
			c.Env[name] = value
		}
	}
	if file, err := read(SystemPath, root.Path(SystemPath)); !errors.Is(err, fs.ErrNotExist) {
		c.Files = append(c.Files, file)
	}
	if path := c.Env[PathVariable]; path != "" && path != SystemPath {
		at := path
		if strings.HasPrefix(path, "/") {
			at = root.Path(path)
		}
		file, _ := read(path, at)
		c.Files = append(c.Files, file)
	}
	return c
}

func read(name, path string) (File, error) {
	data, err := readRegular(path)
	if err != nil {
		return File{Path: name, Unreadable: strings.TrimPrefix(err.Error(), "stat "+path+": ")}, err
	}
	return File{Path: name, Text: string(data)}, nil
}

func readRegular(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > MaxSize:
		return nil, errors.New("it is larger than 1 MiB")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize))
}

var accessKey = regexp.MustCompile(`("rdma_dc_key"\s*:\s*)("[^"\n]*"|\w+)`)

// Redacted returns the configuration without the RDMA access key, fit to be saved or shared.
func (c Config) Redacted() Config {
	clean := Config{Env: maps.Clone(c.Env)}
	for _, file := range c.Files {
		file.Text = accessKey.ReplaceAllString(file.Text, `$1"redacted"`)
		clean.Files = append(clean.Files, file)
	}
	for name := range clean.Env {
		if strings.HasSuffix(name, "_KEY") {
			clean.Env[name] = "redacted"
		}
	}
	return clean
}

// For returns the configuration as one release of libcufile sees it: without the variables that
// it does not read.
func (c Config) For(library gds.Version) Config {
	c.Env = maps.Clone(c.Env)
	for _, v := range variables {
		if ignoredBy(library, v.since, v.until) != "" {
			delete(c.Env, v.name)
		}
	}
	return c
}
