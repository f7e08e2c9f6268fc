package merge

import "math"

// grid returns even edges over a phase. Each rank has its own, which differ by its scheduling.
func grid(seconds float64) []float64 {
	const finest, most = 0.25, 240
	n := int(min(max(math.Round(seconds/finest), 1), most))
	edges := make([]float64, n+1)
	for i := range edges {
		edges[i] = seconds * float64(i) / float64(n)
	}
	return edges
}

// overlap is the share of a rank's interval that lies in one of the grid's.
type overlap struct {
	from, to int
	share    float64
}

// overlay lays a rank's intervals over the grid. The shares of each add up to 1.
func overlay(edges, grid []float64) (overlaps []overlap) {
	to, last := 0, len(grid)-2
	for from := range max(len(edges)-1, 0) {
		start, end := edges[from], edges[from+1]
		left := 1.0
		for ; to < last && grid[to+1] < end; to++ {
			if part := (grid[to+1] - max(start, grid[to])) / (end - start); part > 0 {
				overlaps, left = append(overlaps, overlap{from, to, part}), left-part
			}
		}
		overlaps = append(overlaps, overlap{from, to, left})
	}
	return overlaps
}

func spread(into []float64, counts []int64, overlaps []overlap) {
	for _, o := range overlaps {
		if o.from < len(counts) {
			into[o.to] += o.share * float64(counts[o.from])
		}
	}
}

// keepHighest raises each value of the grid to those of the intervals that cover a fair part of it.
func keepHighest(into, values []float64, overlaps []overlap) {
	for _, o := range overlaps {
		if o.from < len(values) && o.to < len(into) && o.share > 0.25 {
			into[o.to] = max(into[o.to], values[o.from])
		}
	}
}

// whole rounds counts so that their total is kept.
func whole(counts []float64) []int64 {
	rounded := make([]int64, len(counts))
	var exact float64
	var given int64
	for i, n := range counts {
		exact += n
		rounded[i] = int64(math.Round(exact)) - given
		given += rounded[i]
	}
	return rounded
}
