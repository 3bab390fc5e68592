// SPDX-License-Identifier: GPL-2.0
//
// Loads a trace into Perfetto's trace processor, and prints each query's rows with tabs between
// the cells, then an empty line.
//
//     node trace-processor.js DIRECTORY TRACE QUERY...
//
// DIRECTORY holds the processor as Perfetto's web interface ships it: engine_bundle.js, which
// expects to be a browser's worker, and the WebAssembly that it fetches. They speak the protobuf
// messages of protos/perfetto/trace_processor/trace_processor.proto.

'use strict';

const fs = require('fs');
const path = require('path');
const vm = require('vm');

const [directory, trace, ...queries] = process.argv.slice(2);

function varint(number) {
	return number < 128 ? [number] : [(number & 127) | 128, ...varint(number >>> 7)];
}

function field(number, bytes) {
	return Buffer.concat([Buffer.from([...varint((number << 3) | 2), ...varint(bytes.length)]), bytes]);
}

function* varints(bytes, cursor = { at: 0 }) {
	while (cursor.at < bytes.length) {
		let value = 0n;
		for (let shift = 0n, byte = 128; byte & 128; shift += 7n) {
			byte = bytes[cursor.at++];
			value |= BigInt(byte & 127) << shift;
		}
		yield BigInt.asIntN(64, value);
	}
}

// The contents of a message's length-delimited fields of one number.
function fields(bytes, wanted) {
	const cursor = { at: 0 }, numbers = varints(bytes, cursor), found = [];
	for (const tag of numbers) {
		const value = Number(numbers.next().value);
		if ((tag & 7n) !== 2n) continue;
		if (tag >> 3n === BigInt(wanted)) found.push(bytes.subarray(cursor.at, cursor.at + value));
		cursor.at += value;
	}
	return found;
}

async function start() {
	const worker = {
		console: { log() {}, warn() {}, error: console.error },
		location: { href: 'worker' },
		WorkerGlobalScope: class {},
		XMLHttpRequest: class {
			open(_, url) { this.response = fs.readFileSync(path.join(directory, path.basename(url))); }
			send() {}
		},
		crypto: require('crypto').webcrypto,
		performance, setTimeout, TextDecoder, Uint8Array,
	};
	worker.self = worker;
	vm.runInNewContext(fs.readFileSync(path.join(directory, 'engine_bundle.js'), 'utf8'), worker);
	await new Promise(resolve => setTimeout(resolve));

	let replies;
	const port = { postMessage: bytes => replies.push(Buffer.from(bytes)) };
	worker.onmessage({ data: port });
	// Calls a method, and gives its results, whose errors are in the field `error`.
	return (method, args, result, error) => {
		replies = [];
		port.onmessage({ data: field(1, Buffer.concat([Buffer.from([2 << 3, method]), args])) });
		const results = fields(Buffer.concat(replies), 1).flatMap(reply => fields(reply, result));
		const problem = results.flatMap(one => fields(one, error)).join('');
		if (problem) throw new Error(problem);
		return results;
	};
}

function* cells(batch) {
	const all = number => Buffer.concat(fields(batch, number));
	const integers = varints(all(2)), doubles = all(3), strings = all(5).toString().split('\0').values();
	let double = 0;
	for (const type of varints(all(1))) {
		if (type === 2n) yield integers.next().value;
		else if (type === 3n) yield doubles.readDoubleLE(8 * double++);
		else if (type === 4n) yield strings.next().value;
		else yield 'NULL';
	}
}

start().then(call => {
	call(1, field(101, fs.readFileSync(trace)), 201, 2);
	call(2, Buffer.alloc(0), 212, 1);
	for (const query of queries) {
		const results = call(3, field(103, field(1, Buffer.from(query))), 203, 2);
		const columns = fields(results[0], 1).length;
		const all = results.flatMap(result => fields(result, 3)).flatMap(batch => [...cells(batch)]);
		for (let at = 0; at < all.length; at += columns) console.log(all.slice(at, at + columns).join('\t'));
		console.log();
	}
});
