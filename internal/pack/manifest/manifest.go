// Package manifest is the stored description of a pack: what it holds, where
// each original file went, and the checksums that prove it whole.
package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Names inside a pack. A folder is a finished pack exactly when it holds Name.
const (
	Name           = "gpufeed-pack.json"
	UnfinishedName = "UNFINISHED.txt"
	OmittedName    = "index/omitted.jsonl"
)

// Schema is the version of the manifest and of the indexes it points to.
const Schema = 1

// The formats of a pack.
const (
	WebDataset = "webdataset"
	Arrow      = "arrow"
	Megatron   = "megatron"
)

// Why a folder could not be read as a pack.
var (
	ErrNotPack    = errors.New("is not a pack: it has no " + Name)
	ErrUnfinished = errors.New("is an unfinished pack; run the same gpufeed pack command again to finish it")
	ErrDamaged    = errors.New("is damaged")
)

// Manifest holds no time, host or absolute path, so equal input gives equal bytes.
type Manifest struct {
	Schema int    `json:"schema"`
	Format string `json:"format"`
	// From is the kind of source: tree, list, jsonl or parquet.
	From string `json:"from"`
	// Seed is absent when samples keep their input order.
	Seed    *uint64 `json:"seed,omitempty"`
	Samples int64   `json:"samples"`
	// Files and FileBytes measure the originals that the shards' indexes can restore.
	Files     int64 `json:"files"`
	FileBytes int64 `json:"file_bytes"`
	// Skipped and Ignored count the lines of OmittedName.
	Skipped      int64      `json:"skipped"`
	Ignored      int64      `json:"ignored"`
	Classes      []Path     `json:"classes,omitempty"`
	EmptyFolders []Path     `json:"empty_folders,omitempty"`
	Inputs       []Input    `json:"inputs,omitempty"`
	Tokens       *Tokens    `json:"tokens,omitempty"`
	Shards       []Shard    `json:"shards,omitempty"`
	Artifacts    []Artifact `json:"artifacts"`
	// Checksum is the SHA-256 of the manifest's own text with these digits set to zero.
	Checksum string `json:"checksum"`
}

// Input is a JSON Lines or Parquet file whose rows were packed.
type Input struct {
	Path  Path  `json:"path"`
	Bytes int64 `json:"bytes"`
}

// Shard is one tar or Arrow file.
type Shard struct {
	Name    string `json:"name"`
	Samples int64  `json:"samples"`
	// Index names the list of the original files in this shard. Rows have none.
	Index string `json:"index,omitempty"`
}

// Artifact is one file of the pack.
type Artifact struct {
	Name   string `json:"name"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// Tokens describes a Megatron pack.
type Tokens struct {
	// Prefix is the name of the .bin and .idx files without the extension.
	Prefix    string     `json:"prefix"`
	Field     string     `json:"field"`
	DType     string     `json:"dtype"`
	Count     int64      `json:"count"`
	Sequences int64      `json:"sequences"`
	VocabSize int64      `json:"vocab_size,omitempty"`
	EOD       *int64     `json:"eod_id,omitempty"`
	Tokenizer *Tokenizer `json:"tokenizer,omitempty"`
}

// Tokenizer identifies what made the ids.
type Tokenizer struct {
	SHA256        string `json:"sha256"`
	Library       string `json:"library"`
	SpecialTokens bool   `json:"special_tokens"`
}

var blankChecksum = strings.Repeat("0", 2*sha256.Size)

// Encode returns the manifest's text, sealed with its checksum.
func (m Manifest) Encode() ([]byte, error) {
	m.Schema, m.Checksum = Schema, blankChecksum
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return nil, err
	}
	data = append(data, '\n')
	sum := sha256.Sum256(data)
	hex.Encode(data[bytes.LastIndex(data, []byte(blankChecksum)):], sum[:])
	return data, nil
}

// Decode parses a manifest and checks its seal.
func Decode(data []byte) (*Manifest, error) {
	var m Manifest
	err := json.Unmarshal(data, &m)
	switch {
	case !sealed(data, m.Checksum):
		return nil, fmt.Errorf("%w: its text does not match its own checksum", ErrDamaged)
	case m.Schema != Schema:
		return nil, fmt.Errorf("has version %d and this gpufeed reads version %d; upgrade gpufeed", m.Schema, Schema)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	names := make([]string, 0, len(m.Artifacts)+2*len(m.Shards))
	for _, a := range m.Artifacts {
		names = append(names, a.Name)
	}
	for _, s := range m.Shards {
		if names = append(names, s.Name); s.Index != "" {
			names = append(names, s.Index)
		}
	}
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%w: it names %q, which is outside the pack", ErrDamaged, name)
		}
	}
	return &m, nil
}

func sealed(data []byte, checksum string) bool {
	at := bytes.LastIndex(data, []byte(checksum))
	if at < 0 || len(checksum) != len(blankChecksum) {
		return false
	}
	blank := bytes.Clone(data)
	copy(blank[at:], blankChecksum)
	sum := sha256.Sum256(blank)
	return hex.EncodeToString(sum[:]) == checksum
}

// Read loads the manifest of the pack in dir.
func Read(dir string) (*Manifest, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; give the folder that holds the pack", dir)
	}
	path := filepath.Join(dir, Name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if Present(dir) {
			return nil, fmt.Errorf("%s %w", dir, ErrUnfinished)
		}
		return nil, fmt.Errorf("%s %w", dir, ErrNotPack)
	} else if err != nil {
		return nil, err
	}
	m, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return m, nil
}

// WorkName is the folder that holds a pack's files until all of them are written.
const WorkName = ".gpufeed-unfinished"

// Present reports whether dir holds a pack, finished or not.
func Present(dir string) bool {
	for _, name := range []string{Name, WorkName} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return true
		}
	}
	return false
}
