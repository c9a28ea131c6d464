/** V8's own search remembers this much of a pattern. With a longer one it can take the product of the two lengths. */
const NATIVE_LENGTH = 250;

/** Finds `wanted` in a text from an offset on, like `indexOf`, in time that is linear whatever both hold. */
export function finderOf(wanted: string): (text: string, from?: number) => number {
  if (wanted.length <= NATIVE_LENGTH) return (text, from) => text.indexOf(wanted, from);
  // Knuth, Morris and Pratt: how much of a partial match of each length is still one after a mismatch.
  const kept = new Int32Array(wanted.length + 1);
  const extend = (matched: number, code: number): number => {
    let length = matched;
    while (length > 0 && wanted.charCodeAt(length) !== code) length = kept[length] as number;
    return wanted.charCodeAt(length) === code ? length + 1 : 0;
  };
  for (let at = 1; at < wanted.length; at++) kept[at + 1] = extend(kept[at] as number, wanted.charCodeAt(at));
  return (text, from = 0) => {
    for (let at = from, matched = 0; at < text.length; at++) {
      matched = extend(matched, text.charCodeAt(at));
      if (matched === wanted.length) return at + 1 - matched;
    }
    return -1;
  };
}
