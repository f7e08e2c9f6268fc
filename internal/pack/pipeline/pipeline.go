// Package pipeline runs slow steps side by side while keeping their order.
package pipeline

import (
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// Job is a piece of work whose result is used in turn.
type Job interface {
	// Weight is the memory the job holds from Prepare until it has been used.
	Weight() int64
	// Prepare runs beside other jobs. It keeps any error for whoever uses the job.
	Prepare(ctx context.Context)
}

// Limit bounds how far preparation runs ahead. A job heavier than Bytes runs alone.
type Limit struct {
	Jobs  int
	Bytes int64
}

// Run prepares jobs concurrently and passes them to use in their original order.
// No goroutine outlives it.
func Run[J Job](ctx context.Context, jobs iter.Seq[J], limit Limit, use func(J) error) error {
	type pending struct {
		job    J
		weight int64
		ready  chan struct{}
	}
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan pending, limit.Jobs)
	room := semaphore.NewWeighted(limit.Bytes)

	group.Go(func() error {
		defer close(queue)
		for job := range jobs {
			// The floor on a job's weight is what bounds their number.
			weight := min(max(job.Weight(), limit.Bytes/int64(limit.Jobs)), limit.Bytes)
			if err := room.Acquire(ctx, weight); err != nil {
				return err
			}
			next := pending{job, weight, make(chan struct{})}
			group.Go(func() error {
				job.Prepare(ctx)
				close(next.ready)
				return nil
			})
			select {
			case queue <- next:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return ctx.Err()
	})
	group.Go(func() error {
		for next := range queue {
			<-next.ready
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := use(next.job); err != nil {
				return err
			}
			room.Release(next.weight)
		}
		return nil
	})
	return group.Wait()
}
