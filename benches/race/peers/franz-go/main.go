// franz-go in the race, with its records reused from one transaction to the next.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	if err := race(); err != nil {
		log.Fatal(err)
	}
}

func race() error {
	j, err := jobFromArguments()
	if err != nil {
		return err
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(j.bootstrap),
		kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond }),
	}
	if j.ca != "" {
		ca, err := os.ReadFile(j.ca)
		if err != nil {
			return err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(ca)
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	if j.consume {
		return j.run(func(records int, t *tally) error { return consume(j, options, records, t) })
	}

	options = append(options,
		kgo.TransactionalID(j.topic),
		kgo.DefaultProduceTopic(j.topic),
		kgo.ProducerBatchCompression(codecs[j.codec]),
		kgo.ProducerLinger(time.Duration(j.lingerMs)*time.Millisecond),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.MaxBufferedRecords(j.perTransaction),
		kgo.ConcurrentTransactionsBackoff(time.Millisecond),
	)
	if j.input != "" {
		runs := 0
		return j.run(func(records int, t *tally) error {
			runs++
			return copyInput(j, options, fmt.Sprint(j.topic, "-", runs), records, t)
		})
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	if j.perMillisecond > 0 {
		return j.run(func(records int, t *tally) error { return pace(j, client, records, t) })
	}
	reused := make([]kgo.Record, j.perTransaction)
	return j.run(func(records int, t *tally) error {
		for first := 0; first < records; first += len(reused) {
			begun := time.Now()
			if err := transact(j, client, first, reused); err != nil {
				return err
			}
			t.committed(len(reused), begun)
		}
		return nil
	})
}

func transact(j *job, client *kgo.Client, first int, reused []kgo.Record) error {
	ctx := context.Background()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	write := func(task int) {
		for i, end := len(reused)*task/j.tasks, len(reused)*(task+1)/j.tasks; i < end; i++ {
			key, value := j.record(first + i)
			reused[i] = kgo.Record{Key: key, Value: value}
			client.Produce(ctx, &reused[i], delivered)
		}
	}
	var writers sync.WaitGroup
	for task := 1; task < j.tasks; task++ {
		writers.Go(func() { write(task) })
	}
	write(0)
	writers.Wait()
	if err := client.Flush(ctx); err != nil {
		return err
	}
	return client.EndTransaction(ctx, kgo.TryCommit)
}

func delivered(_ *kgo.Record, err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func pace(j *job, client *kgo.Client, records int, t *tally) error {
	ctx, start := context.Background(), time.Now()
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	for i := range records {
		time.Sleep(time.Until(start.Add(time.Duration(i/j.perMillisecond) * time.Millisecond)))
		key, value := j.record(i)
		sent := time.Now()
		// Promises are called one at a time.
		client.Produce(ctx, &kgo.Record{Key: key, Value: value}, func(record *kgo.Record, err error) {
			delivered(record, err)
			t.committed(1, sent)
		})
	}
	if err := client.Flush(ctx); err != nil {
		return err
	}
	return client.EndTransaction(ctx, kgo.TryCommit)
}

func copyInput(j *job, options []kgo.Opt, group string, records int, t *tally) error {
	ctx := context.Background()
	session, err := kgo.NewGroupTransactSession(append(options,
		kgo.TransactionalID(group),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(j.input),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...)
	if err != nil {
		return err
	}
	defer func() { go session.Close() }()
	for t.records < records {
		if err := session.Begin(); err != nil {
			return err
		}
		for begun := time.Now(); t.records < records && time.Since(begun) < 100*time.Millisecond; {
			fetches := session.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			fetches.EachRecord(func(record *kgo.Record) {
				t.records++
				session.Produce(ctx, &kgo.Record{Key: record.Key, Value: record.Value}, delivered)
			})
		}
		if committed, err := session.End(ctx, kgo.TryCommit); !committed {
			return fmt.Errorf("a transaction was aborted: %v", err)
		}
	}
	return nil
}

func consume(j *job, options []kgo.Opt, records int, t *tally) error {
	partitions := map[int32]kgo.Offset{}
	for partition := range int32(j.partitions) {
		partitions[partition] = kgo.NewOffset().At(0)
	}
	client, err := kgo.NewClient(append(options,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{j.topic: partitions}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)...)
	if err != nil {
		return err
	}
	// Closing is not part of the job.
	defer func() { go client.Close() }()
	for t.records < records {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(record *kgo.Record) { t.touch(record.Value) })
	}
	return nil
}
