import { randomUUID } from "node:crypto";

export interface Submission {
  /** Equal for calls that ask for the same. Absent if a repeat is to be a new operation. */
  fingerprint?: string;
  idempotencyKey: string;
  /** Absent until the service has answered. */
  operation?: string;
}

/** Submissions whose operation's id has not reached the agent, because their calls were cancelled or cut short. */
export class Unanswered {
  readonly #submissions = new Set<Submission>();

  /** An agent that got no answer tends to repeat its call. That continues the first, so the command runs once. */
  begin(fingerprint: string): { submission: Submission; repeated: boolean } {
    const earlier = [...this.#submissions].find((submission) => submission.fingerprint === fingerprint);
    if (earlier) this.#submissions.delete(earlier);
    return { submission: earlier ?? { fingerprint, idempotencyKey: randomUUID() }, repeated: earlier !== undefined };
  }

  add(submission: Submission): void {
    this.#submissions.add(submission);
  }

  /** The ids that are known by now. Each is given once. */
  take(): string[] {
    return [...this.#submissions].flatMap((submission) => {
      if (submission.operation === undefined) return [];
      this.#submissions.delete(submission);
      return [submission.operation];
    });
  }
}
