package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
)

// once returns dir/name, having filled that folder unless an earlier run did.
func once(dir, name string, fill func(folder string)) string {
	folder := filepath.Join(dir, name)
	if _, err := os.Stat(folder); err != nil {
		check(os.MkdirAll(folder+".partial", 0o777))
		fill(folder + ".partial")
		check(os.Rename(folder+".partial", folder))
	}
	return folder
}

// makeTree lays out files of 500 bytes, named as in ImageNet, a thousand to a class.
func makeTree(dir string, count int) string {
	return once(dir, fmt.Sprint("files-", count), func(root string) {
		random, content := rand.NewChaCha8([32]byte{}), make([]byte, 500)
		for i := range count {
			class := fmt.Sprintf("n%08d", i/1000)
			if i%1000 == 0 {
				check(os.MkdirAll(filepath.Join(root, class), 0o777))
			}
			must(random.Read(content))
			check(os.WriteFile(filepath.Join(root, class, fmt.Sprintf("%s_%07d.JPEG", class, i)), content, 0o666))
		}
	})
}

// makeLarge makes a sparse file of 10 GB, and rows of token ids that decompress to as much.
func makeLarge(dir string) (file, corpus string) {
	const size = 10_000_000_000
	file = once(dir, "large-file", func(folder string) {
		f := must(os.Create(filepath.Join(folder, "video.mp4")))
		must(f.WriteAt([]byte("end"), size-3))
		check(f.Close())
	})
	corpus = once(dir, "large-corpus", func(folder string) {
		var rows bytes.Buffer
		for random := rand.New(rand.NewPCG(1, 2)); rows.Len() < 10<<20; {
			rows.WriteString(`{"input_ids":[1`)
			for range 200 + random.IntN(1000) {
				fmt.Fprint(&rows, ",", random.IntN(128_000))
			}
			rows.WriteString("]}\n")
		}
		frame := must(zstd.NewWriter(nil)).EncodeAll(rows.Bytes(), nil)
		f := must(os.Create(filepath.Join(folder, "rows.jsonl.zst")))
		for written := 0; written < size; written += rows.Len() {
			must(f.Write(frame))
		}
		check(f.Close())
	})
	return file, corpus
}
