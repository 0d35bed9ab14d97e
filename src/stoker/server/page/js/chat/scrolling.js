// Keeps the end of the conversation in view, until the reader scrolls away from it.

import { byId } from "../ui/dom.js";

const NEAR_THE_END_PX = 48;

const scroller = byId("scroller");
let following = true;
let lastTop = 0;

export function startScrolling() {
  scroller.onscroll = () => {
    const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    if (below < NEAR_THE_END_PX) following = true;
    else if (scroller.scrollTop < lastTop) following = false;
    lastTop = scroller.scrollTop;
  };
  // The end also moves when the message box grows, a picture loads or a phone's keyboard opens.
  const observer = new ResizeObserver(() => following && followTheEnd());
  observer.observe(scroller);
  observer.observe(byId("transcript"));
}

export function followTheEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

/** Before a change that the reader asked for, and wants to see. */
export function stayPut() {
  following = false;
}
