package cluster

import (
	"context"
	"io"
	"time"
)

// delayBody returns a body that yields each byte of source late by what delay
// said when that byte arrived. It reads ahead, so that the delays do not add up.
func delayBody(ctx context.Context, source io.ReadCloser, delay func() time.Duration) io.ReadCloser {
	type chunk struct {
		data []byte
		err  error
		due  time.Time
	}
	chunks := make(chan chunk, 1<<14)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer close(chunks)
		defer source.Close()
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = source.Read(buffer)
			select {
			case chunks <- chunk{append([]byte(nil), buffer[:n]...), err, time.Now().Add(delay())}:
			case <-ctx.Done():
				return
			}
		}
	}()

	reader, writer := io.Pipe()
	go func() {
		defer cancel()
		defer writer.Close()
		for c := range chunks {
			select {
			case <-time.After(time.Until(c.due)):
			case <-ctx.Done():
				return
			}
			if _, err := writer.Write(c.data); err != nil || c.err != nil {
				writer.CloseWithError(c.err)
				return
			}
		}
	}()
	return reader
}
