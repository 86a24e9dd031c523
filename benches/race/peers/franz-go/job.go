package main

import (
	"bufio"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
)

const batchBytes = 1_000_000

// job is one run of one workload. The race-workload crate defines it, and the conversation with the runner.
type job struct {
	consume                                bool
	bootstrap, topic, codec, input, ca     string
	perMillisecond                         int
	partitions, warmUp, records            int
	perTransaction, lingerMs, tasks        int
	keyBytes, valueBytes, corpusEntryCount int
	corpus                                 []byte
}

func jobFromArguments() (*job, error) {
	j := &job{}
	flags := flag.NewFlagSet("job", flag.ContinueOnError)
	flags.BoolVar(&j.consume, "consume", false, "")
	// Every record has its promise called in franz-go, awaited or not.
	flags.Bool("awaited", false, "")
	flags.Int("producers", 1, "")
	corpus := flags.String("corpus", "", "")
	for name, field := range map[string]*string{
		"bootstrap": &j.bootstrap, "topic": &j.topic, "codec": &j.codec, "input": &j.input, "ca": &j.ca,
	} {
		flags.StringVar(field, name, "", "")
	}
	for name, field := range map[string]*int{
		"partitions": &j.partitions, "warm_up": &j.warmUp, "records": &j.records, "tasks": &j.tasks,
		"per_transaction": &j.perTransaction, "linger_ms": &j.lingerMs,
		"key_bytes": &j.keyBytes, "value_bytes": &j.valueBytes, "per_millisecond": &j.perMillisecond,
	} {
		flags.IntVar(field, name, 0, "")
	}
	for _, pair := range os.Args[1:] {
		name, value, _ := strings.Cut(pair, "=")
		if err := flags.Set(name, value); err != nil {
			return nil, fmt.Errorf("argument %q: %w", pair, err)
		}
	}

	var err error
	if j.corpus, err = os.ReadFile(*corpus); err != nil {
		return nil, fmt.Errorf("the corpus, which the race supplies: %w", err)
	}
	j.corpusEntryCount = len(j.corpus) / (j.keyBytes + j.valueBytes)
	return j, nil
}

func (j *job) record(index int) (key, value []byte) {
	entry := j.corpus[(index&(j.corpusEntryCount-1))*(j.keyBytes+j.valueBytes):]
	if j.keyBytes > 0 {
		key = entry[:j.keyBytes]
	}
	return key, entry[j.keyBytes:][:j.valueBytes]
}

// run calls work for the warm-up, and again for the records that are measured.
func (j *job) run(work func(records int, t *tally) error) error {
	if err := work(j.warmUp, &tally{}); err != nil {
		return err
	}
	fmt.Println("ready")
	input := bufio.NewReader(os.Stdin)
	if _, err := input.ReadString('\n'); err != nil {
		return err
	}

	t := &tally{}
	if err := work(j.records, t); err != nil {
		return err
	}
	fmt.Println("done", t.records, t.touched)

	micros := make([]string, len(t.latencies))
	for i, latency := range t.latencies {
		micros[i] = strconv.FormatInt(latency.Microseconds(), 10)
	}
	fmt.Println(strings.Join(micros, " "))
	_, err := io.Copy(io.Discard, input)
	return err
}

type tally struct {
	records, touched int
	latencies        []time.Duration
}

func (t *tally) touch(value []byte) {
	t.records++
	t.touched += len(value) + int(binary.BigEndian.Uint32(value[8:])) + int(value[len(value)-1])
}

func (t *tally) committed(records int, begun time.Time) {
	t.records += records
	t.latencies = append(t.latencies, time.Since(begun))
}
