/** The management API keeps a sample every 5 s for ten minutes. */
export const STEP_S = 5;
export const HISTORY_S = 600;

/** The period in which an event, such as a discard, is reported. */
export const RECENT_S = 60;

/** A metric's `_details` in the management API. */
export interface MetricDetails {
  rate: number;
  /** Newest first. */
  samples?: { sample: number }[];
}

/** A metric over time. It reads as zero before its first sample, as the broker's counters do. */
export class TimeSeries {
  readonly newestFirst: number[];

  constructor(newestFirst: number[]) {
    this.newestFirst = newestFirst;
  }

  static fromDetails(details: MetricDetails | undefined): TimeSeries {
    return new TimeSeries(details?.samples?.map(({ sample }) => sample) ?? []);
  }

  /** The series without its last `seconds`. */
  shiftBack(seconds: number): TimeSeries {
    return new TimeSeries(this.newestFirst.slice(seconds / STEP_S));
  }

  getValueAgo(seconds: number): number {
    return this.newestFirst[Math.ceil(seconds / STEP_S)] ?? 0;
  }

  getValuesSince(seconds: number): number[] {
    return Array.from({ length: Math.ceil(seconds / STEP_S) + 1 }, (_, step) =>
      this.getValueAgo(step * STEP_S),
    );
  }

  getIncrease(seconds: number): number {
    return this.getValueAgo(0) - this.getValueAgo(seconds);
  }

  getRate(seconds = 2 * STEP_S): number {
    return this.getIncrease(seconds) / seconds;
  }

  /** Whether it increased in each of the last two steps, which one burst does not explain. */
  get isIncreasing(): boolean {
    return this.getIncrease(STEP_S) > 0 && this.shiftBack(STEP_S).getIncrease(STEP_S) > 0;
  }

  add(other: TimeSeries): TimeSeries {
    const longer = this.newestFirst.length > other.newestFirst.length ? this : other;
    return new TimeSeries(
      longer.newestFirst.map((_, step) => this.getValueAgo(step * STEP_S) + other.getValueAgo(step * STEP_S)),
    );
  }
}
