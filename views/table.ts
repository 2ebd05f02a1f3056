import { getBorderCharacters, table } from "table";
import { escapeControlCharacters } from "../util/text.ts";

/** Rows as aligned text, with no borders. */
export const formatTable = (rows: (string | number)[][]): string =>
  table(
    rows.map((row) => row.map((cell) => escapeControlCharacters(cell.toLocaleString("en")))),
    {
      border: getBorderCharacters("void"),
      columnDefault: { paddingLeft: 0, paddingRight: 2 },
      drawHorizontalLine: () => false,
    },
  )
    .replace(/ +$/gm, "")
    .trimEnd();
