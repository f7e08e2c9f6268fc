package megatron

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/text"
)

const (
	// threadBytes is the text that one thread gets at a time: enough to hide the
	// round trip, and little enough that all threads finish together.
	threadBytes = 128 << 10
	// maxProcesses bounds memory, since each process loads its own copy of the
	// vocabulary. Further cores go to threads within them.
	maxProcesses = 16
	// maxTokenizerBytes is several times the largest published tokenizer.json.
	maxTokenizerBytes = 512 << 20
)

// tokenizer is Hugging Face's library, running in the user's Python. Separate
// processes share neither Python's lock nor the library's word cache, so
// turning ids into bytes is as parallel as making them.
type tokenizer struct {
	workers   []*worker
	idle      chan *worker
	threads   int // in each worker
	identity  manifest.Tokenizer
	vocabSize int64
	eod       *int64
	notes     []string
}

// findTokenizer accepts a model's folder too, and returns the file with its SHA-256.
func findTokenizer(path string) (file, sum string, err error) {
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		path = filepath.Join(path, "tokenizer.json")
		info, err = os.Stat(path)
	}
	switch {
	case err != nil:
		return "", "", fmt.Errorf("%w; --tokenizer takes a tokenizer.json on disk, as saved by a tokenizer's save_pretrained", err)
	case !info.Mode().IsRegular() || info.Size() > maxTokenizerBytes:
		return "", "", fmt.Errorf("%s is not a tokenizer.json: it is not a regular file of under 512 MiB", path)
	}
	data, err := os.ReadFile(path)
	hash := sha256.Sum256(data)
	return path, hex.EncodeToString(hash[:]), err
}

// modelConfig is what transformers keeps beside a tokenizer.json, which itself does not say what ends a document.
type modelConfig struct {
	EOS    specialToken `json:"eos_token"`
	AddBOS bool         `json:"add_bos_token"`
}

// specialToken is stored as a string or as {"content": string}.
type specialToken struct{ Content string }

func (t *specialToken) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &t.Content)
	}
	return json.Unmarshal(data, (*struct{ Content string })(t))
}

func readModelConfig(dir string) (config modelConfig, err error) {
	for _, name := range []string{"tokenizer_config.json", "special_tokens_map.json"} {
		path := filepath.Join(dir, name)
		data, err := text.ReadFile(path, maxTokenizerBytes)
		if err == nil {
			err = json.Unmarshal(data, &config)
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return config, fmt.Errorf("reading %s: %w; name the token with --eod-token instead", path, err)
		}
		if config.EOS.Content != "" {
			return config, nil
		}
	}
	return config, fmt.Errorf("--append-eod needs the end-of-document token, and no tokenizer_config.json in %s names an eos_token; "+
		"copy that file from the model, or pass --eod-token or --eod-id", dir)
}

func findPython(named string) (string, error) {
	if named != "" {
		return exec.LookPath(named)
	}
	path, err := exec.LookPath("python3")
	if err != nil {
		path, err = exec.LookPath("python")
	}
	if err != nil {
		return "", errors.New("tokenising needs Python with the tokenizers library, and there is no python3 on PATH; " +
			"activate your training environment or pass --python")
	}
	return path, nil
}

// startTokenizer starts as many workers as the cores and the size of the corpus can use.
func startTokenizer(ctx context.Context, opts Options, corpusBytes int64) (_ *tokenizer, err error) {
	python, err := findPython(opts.Python)
	if err != nil {
		return nil, err
	}
	path, sum, err := findTokenizer(opts.TokenizerPath)
	if err != nil {
		return nil, err
	}
	config, configErr := readModelConfig(filepath.Dir(path))
	settings := workerSettings{Tokenizer: path, SpecialTokens: !opts.NoSpecialTokens}
	if opts.AppendEOD && opts.EODID == nil {
		if settings.EODToken = cmp.Or(opts.EODToken, config.EOS.Content); settings.EODToken == "" {
			return nil, configErr
		}
	}

	cores := runtime.GOMAXPROCS(0)
	count := int(min(int64(cores), maxProcesses, corpusBytes/threadBytes+1))
	t := &tokenizer{idle: make(chan *worker, count), threads: 1}
	if cores > maxProcesses {
		t.threads = 2 * cores / maxProcesses // twice the share, since a batch's threads do not end together
	}
	settings.Threads = t.threads
	defer func() {
		if err != nil {
			t.stop()
		}
	}()
	for range count {
		w, err := startWorker(ctx, python, settings)
		if err != nil {
			return nil, err
		}
		t.workers = append(t.workers, w)
	}
	var hello greeting
	for _, w := range t.workers {
		if hello, err = w.greeting(); err != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
		t.idle <- w
	}
	t.vocabSize, t.eod = hello.VocabSize, hello.EOD
	t.identity = manifest.Tokenizer{SHA256: sum, Library: "tokenizers " + hello.Version, SpecialTokens: settings.SpecialTokens}
	if config.AddBOS && settings.SpecialTokens && !hello.AddsTokens {
		t.notes = append(t.notes, "tokenizer_config.json sets add_bos_token, but tokenizer.json adds no such token, so none was added. "+
			"If your trainer expects one, save the tokenizer again with save_pretrained and pack with that copy.")
	}
	return t, nil
}

// encode replaces each text with its ids.
func (t *tokenizer) encode(ctx context.Context, sequences []sequence) error {
	var texts []*sequence
	for i := range sequences {
		if sequences[i].isText {
			texts = append(texts, &sequences[i])
		}
	}
	if len(texts) == 0 {
		return nil
	}
	select {
	case w := <-t.idle:
		defer func() { t.idle <- w }()
		return w.encode(texts)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *tokenizer) stop() {
	for _, w := range t.workers {
		w.stop()
	}
}
