// SPDX-License-Identifier: GPL-2.0
//
// The script inside a flame graph. It adds the controls, and draws the boxes again after each zoom,
// search or change of counter. flamegraph.rs writes the data that it reads.
'use strict';

const data = JSON.parse(document.getElementById('data').textContent);
const { WIDTH, MARGIN, ROW, LETTER, NARROWEST } = data.sizes;
const svg = document.documentElement;
const leastHeight = Number(svg.getAttribute('height'));
const nameOf = node => data.names[data.name[node]];
const grouped = count => count.toLocaleString('en-US');

// The node that fills the width. Nodes are numbered depth first, so the root is 0.
let focus = 0;

function add(parent, tag, attributes, text = '') {
	const inHtml = parent.namespaceURI !== svg.namespaceURI || parent.localName === 'foreignObject';
	const space = inHtml ? 'http://www.w3.org/1999/xhtml' : svg.namespaceURI;
	const element = parent.appendChild(document.createElementNS(space, tag));
	for (const [key, value] of Object.entries(attributes))
		element.setAttribute(key, value);
	element.textContent = text;
	return element;
}

const place = { x: MARGIN, y: data.controls, width: WIDTH - 2 * MARGIN, height: 2 * ROW };
const bar = add(add(svg, 'foreignObject', place), 'div', { style: 'display: flex; gap: 8px; align-items: center' });
const counter = add(bar, 'select', { id: 'counter', 'aria-label': 'Counter' });
data.counters.forEach((it, index) => add(counter, 'option', { value: index }, it.name));
counter.value = data.chosen;
counter.hidden = data.counters.length === 1;
const reset = add(bar, 'button', { id: 'reset' }, 'Zoom out');
const search = add(bar, 'input', { id: 'search', type: 'search', placeholder: 'Search', 'aria-label': 'Search' });
const found = add(bar, 'span', { id: 'found', role: 'status' });

// Says what some nodes counted. `sum` picks their count out of a list that has one for each node.
function describe({ name, now, before, widths }, sum) {
	const count = `${grouped(sum(now))} ${name}`;
	if (before)
		return `${count}, was ${grouped(sum(before))}`;
	return `${count}, ${(100 * sum(widths) / Math.max(widths[0], 1)).toFixed(2)}%`;
}

// A name matches if it contains the text, or if the text is a regular expression that finds it.
function matchingNames(text) {
	let pattern = null;
	try {
		pattern = new RegExp(text, 'i');
	} catch {
		// It is searched for as plain text only.
	}
	const matches = name => name.toLowerCase().includes(text.toLowerCase()) || pattern?.test(name);
	return data.names.map((name, index) => text !== '' && index !== 0 && matches(name));
}

// Leaves out the matches that another match called, since its count includes theirs.
function outermost(matching) {
	const nodes = [];
	let inside = Infinity;
	data.depth.forEach((depth, node) => {
		if (depth > inside)
			return;
		inside = matching[data.name[node]] ? depth : Infinity;
		if (inside === depth)
			nodes.push(node);
	});
	return nodes;
}

// Gives the boxes that are wide enough to see. The callers of the focus are cut to its width.
function layOut(widths) {
	const next = [0];
	const starts = data.depth.map((depth, node) => {
		next[depth + 1] = next[depth];
		next[depth] += widths[node];
		return next[depth + 1];
	});
	const scale = (WIDTH - 2 * MARGIN) / Math.max(widths[focus], 1);
	const pixel = at => MARGIN + scale * Math.min(Math.max(at - starts[focus], 0), widths[focus]);
	const boxes = starts.map((start, node) => {
		const x = pixel(start);
		return { node, x, width: pixel(start + widths[node]) - x, depth: data.depth[node] };
	});
	return boxes.filter(box => box.width >= NARROWEST);
}

function label(name, width) {
	const letters = [...name];
	const room = Math.floor((width - 5) / LETTER);
	if (letters.length <= room)
		return name;
	return room >= 4 ? letters.slice(0, room - 1).join('') + '…' : '';
}

function draw() {
	const shown = data.counters[counter.value];
	const { widths } = shown;
	if (widths[focus] === 0)
		focus = 0;
	reset.disabled = focus === 0;

	const matching = matchingNames(search.value);
	const matches = outermost(matching);
	const sum = counts => matches.reduce((total, node) => total + counts[node], 0);
	found.textContent = search.value ? `Found: ${describe(shown, sum)}` : 'Click a box to zoom in.';

	const boxes = layOut(widths);
	const rows = boxes.reduce((most, box) => Math.max(most, box.depth + 1), 0);
	const height = Math.max(leastHeight, place.y + place.height + ROW * rows + MARGIN);
	svg.setAttribute('height', height);
	svg.setAttribute('viewBox', `0 0 ${WIDTH} ${height}`);
	const all = document.getElementById('boxes');
	all.replaceChildren();
	for (const { node, x, width, depth } of boxes) {
		const y = height - MARGIN - ROW * (depth + 1);
		const box = add(all, 'g', { cursor: 'pointer', opacity: depth < data.depth[focus] ? 0.5 : 1 });
		const counts = data.counters.map(it => describe(it, list => list[node]));
		add(box, 'title', {}, `${nameOf(node)}: ${counts.join('\n')}`);
		const fill = matching[data.name[node]] ? '#e680ff' : shown.fills[node];
		add(box, 'rect', { x, y, width: width - Math.min(width / 4, 0.7), height: ROW - 1, fill });
		add(box, 'text', { x: x + 3, y: y + 12 }, label(nameOf(node), width));
		box.onclick = () => zoom(node);
	}
}

function zoom(node) {
	focus = node;
	draw();
}

counter.onchange = search.oninput = draw;
reset.onclick = () => zoom(0);
document.onkeydown = event => {
	if (event.key === 'Escape') {
		search.value = '';
		zoom(0);
	}
};
draw();
