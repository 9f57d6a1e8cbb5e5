// Makes a sandbox's text readable, and unable to pose as other text.

// Controls, and the characters that change the order of the text around them.
const UNSAFE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const COLOUR_OR_CURSOR = /\x1b\[[0-?]{0,32}[@-~]/g;

export function visible(text) {
  return text.replace(UNSAFE, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

// Without colours and cursor moves. Of a line that a progress bar has rewritten, the last version.
export function terminalText(text) {
  const lastVersion = (line) => line.split("\r").findLast((version) => version) ?? "";
  return text.replace(COLOUR_OR_CURSOR, "").split("\n").map(lastVersion).join("\n");
}
