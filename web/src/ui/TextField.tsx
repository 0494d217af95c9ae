interface Props {
  label: string;
  value: string;
  set(value: string): void;
  maxLength: number;
  required?: boolean;
  placeholder?: string;
  /** Shows dots in place of the text. */
  secret?: boolean;
}

export function TextField({ label, set, secret, ...rest }: Props) {
  const kind = secret ? ({ type: "password" } as const) : ({ type: "text" } as const);
  return (
    <label class="field">
      {label}
      <input
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        onInput={(event) => set(event.currentTarget.value)}
        {...rest}
        {...kind}
      />
    </label>
  );
}
