declare module "seek-bzip" {
  interface Input {
    readByte(): number;
    read(into: Buffer, offset: number, length: number): number;
  }
  const library: { decode(input: Input, output: { writeByte(byte: number): void }): void };
  export default library;
}
