package format

import (
	"fmt"
	"slices"
)

// Item is one value, or one chunk of a tensor, in a rank's part of a PyTorch
// distributed checkpoint. Its bytes are a torch.save archive inside the part.
type Item struct {
	Key    string    `json:"key"`
	Path   []PathKey `json:"path"` // where Key sat in the nested state dict
	Offset int64     `json:"offset"`
	Length int64     `json:"length"`

	DType  string  `json:"dtype,omitempty"`  // empty for a value that is not a tensor
	Shape  []int64 `json:"shape,omitempty"`  // of the whole tensor
	Origin []int64 `json:"origin,omitempty"` // of this chunk within it
	Extent []int64 `json:"extent,omitempty"` // of this chunk
}

// PathKey is a dictionary key (a string) or a list index (a number).
type PathKey = any

// Part is one rank's file and what it holds.
type Part struct {
	File  string
	Items []Item
}

type placed struct {
	Item
	file string
}

// Metadata builds the .metadata pickle that torch.distributed.checkpoint.load reads.
// It is written here, and not by the ranks, so that a checkpoint can be committed
// with no collective and after every trainer has died.
func Metadata(parts []Part) ([]byte, error) {
	keys, chunks, err := merge(parts)
	if err != nil {
		return nil, err
	}
	const module = "torch.distributed.checkpoint.metadata"
	var values, paths, places pyDict
	for _, key := range keys {
		first := chunks[key][0]
		paths = append(paths, key, pyTuple(first.Path))
		var boxes pyList
		for _, chunk := range chunks[key] {
			index := call(module, "MetadataIndex", key)
			if first.DType != "" {
				index = call(module, "MetadataIndex", key, torchSize(chunk.Origin), int64(len(boxes)))
				boxes = append(boxes, call(module, "ChunkStorageMetadata", torchSize(chunk.Origin), torchSize(chunk.Extent)))
			}
			places = append(places, index, call("torch.distributed.checkpoint.filesystem", "_StorageInfo", chunk.file, chunk.Offset, chunk.Length))
		}
		if first.DType == "" {
			values = append(values, key, call(module, "BytesStorageMetadata"))
			continue
		}
		properties := call(module, "TensorProperties", pyGlobal{"torch", first.DType})
		values = append(values, key, call(module, "TensorStorageMetadata", properties, torchSize(first.Shape), boxes))
	}
	return pickle(call(module, "Metadata", values, paths, places))
}

// merge groups chunks by key. Of equal chunks the lowest rank's is used.
func merge(parts []Part) (keys []string, chunks map[string][]placed, err error) {
	chunks = map[string][]placed{}
	seen := map[string]bool{}
	for _, part := range parts {
		for _, item := range part.Items {
			earlier := chunks[item.Key]
			if len(earlier) == 0 {
				keys = append(keys, item.Key)
			} else if first := earlier[0]; first.DType != item.DType || !slices.Equal(first.Shape, item.Shape) {
				return nil, nil, fmt.Errorf("ranks disagree about %q: %s%v in %s, %s%v in %s",
					item.Key, first.DType, first.Shape, first.file, item.DType, item.Shape, part.File)
			}
			if id := fmt.Sprintf("%q%v%v", item.Key, item.Origin, item.Extent); !seen[id] {
				seen[id] = true
				chunks[item.Key] = append(earlier, placed{item, part.File})
			}
		}
	}
	for _, key := range keys {
		var covered int64
		for _, chunk := range chunks[key] {
			covered += volume(chunk.Extent)
		}
		if want := volume(chunks[key][0].Shape); covered != want {
			return nil, nil, fmt.Errorf("the ranks' shards of %q hold %d of its %d elements", key, covered, want)
		}
	}
	return keys, chunks, nil
}

func volume(shape []int64) int64 {
	n := int64(1)
	for _, length := range shape {
		n *= length
	}
	return n
}

func torchSize(shape []int64) pyCall {
	lengths := make(pyTuple, len(shape))
	for i, length := range shape {
		lengths[i] = length
	}
	return call("torch", "Size", lengths)
}
