package shard

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
)

// A record batch ends at either bound. The first is what Hugging Face writes.
const (
	batchRows  = 1000
	batchBytes = 4 << 20
)

type feature = rows.Feature

// namedBytes is how Hugging Face stores an image or a sound.
var namedBytes = arrow.StructOf(
	arrow.Field{Name: "bytes", Type: arrow.BinaryTypes.Binary, Nullable: true},
	arrow.Field{Name: "path", Type: arrow.BinaryTypes.String, Nullable: true},
)

func newSchema(fields []arrow.Field, features map[string]feature) *arrow.Schema {
	info, _ := json.Marshal(map[string]any{"info": map[string]any{"features": features}})
	return arrow.NewSchema(fields, new(arrow.NewMetadata([]string{"huggingface"}, []string{string(info)})))
}

// Describe writes the files through which the format's own readers find the shards.
func (w *Writer) Describe(receipts []Receipt) ([]manifest.Artifact, error) {
	if w.Plan.Format == manifest.WebDataset {
		return writeWidsIndex(w.Stage, receipts)
	}
	// The fingerprint keys the caches of Dataset.map, so it must follow the content.
	fingerprint := sha256.New()
	files := make([]map[string]string, len(receipts))
	for i, r := range receipts {
		files[i] = map[string]string{"filename": r.Shard.Name}
		fingerprint.Write([]byte(r.Artifacts[0].SHA256))
	}
	state, err := w.Stage.WriteJSON("state.json", map[string]any{
		"_data_files": files, "_fingerprint": hex.EncodeToString(fingerprint.Sum(nil)[:8]),
		"_format_columns": nil, "_format_kwargs": struct{}{}, "_format_type": nil, "_output_all_columns": false, "_split": nil,
	})
	if err != nil {
		return nil, err
	}
	info, err := w.Stage.WriteJSON("dataset_info.json", struct {
		Features map[string]feature `json:"features,omitempty"`
	}{w.Plan.data.features()})
	return []manifest.Artifact{state, info}, err
}
