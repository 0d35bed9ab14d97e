// Keeps the end of the conversation in view, until the reader scrolls away from it.

import { byId } from "../ui/dom.js";

const AT_THE_END_PX = 2;
const NEAR_THE_END_PX = 48;

const scroller = byId("scroller");
let following = true;
let lastTop = 0;
let lastHeight = 0;

export function startScrolling() {
  scroller.onscroll = () => {
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    const wentUp = scroller.scrollTop < lastTop;
    // A slow scroll is a few pixels at a time. So is the browser's own, when the content changes.
    const isReader = wentUp && scroller.scrollHeight === lastHeight;
    if (below < (isReader ? AT_THE_END_PX : NEAR_THE_END_PX)) following = true;
    else if (wentUp) following = false;
    notePlace();
  };
  // The end also moves when the message box grows, a picture loads or a phone's keyboard opens.
  const observer = new ResizeObserver(() => following && followTheEnd());
  observer.observe(scroller);
  observer.observe(byId("transcript"));
}

export function followTheEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  notePlace();
}

function notePlace() {
  lastTop = scroller.scrollTop;
  lastHeight = scroller.scrollHeight;
}

/** Before a change that the reader asked for, and wants to see. */
export function stayPut() {
  following = false;
}
