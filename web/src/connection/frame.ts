import { FrameHeader, StreamData } from "../protocol.gen";

export function encodeFrame(channel: number, payload: Uint8Array): Uint8Array<ArrayBuffer> {
  const frame = new Uint8Array(FrameHeader + payload.length);
  frame.set([StreamData, channel >> 8, channel & 0xff]);
  frame.set(payload, FrameHeader);
  return frame;
}

export function decodeFrame(data: ArrayBuffer): { channel: number; payload: Uint8Array } {
  return { channel: new DataView(data).getUint16(1), payload: new Uint8Array(data, FrameHeader) };
}
