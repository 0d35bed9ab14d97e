// What has been typed or attached and not yet sent: a next message, or an edit of an earlier one.

import { find, put, stubOf } from "../store/records.js";

/** A blank one if there is none. */
export function draftOf(conversation, editedId = conversation) {
  const id = `draft:${editedId}`;
  return find(id) ?? { id, kind: "draft", conversation, content: "", attachments: [] };
}

/** The unfinished edit of a message, if it has one. */
export const editOf = (message) => find(`draft:${message.id}`);

export const isBlank = ({ content, attachments }) => !content.trim() && !attachments.length;

export const changeDraft = (draft, changes) => put({ ...(find(draft.id) ?? draft), ...changes });

export const dropDraft = (draft) => put(stubOf(draft));
